/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The hand-over of proto/claim.h: in the round that ends a transfer, each byte
 * is moved once, whichever side turns up, and the target never waits for bytes
 * that nobody took. The initiator may push unasked, or lag a round behind.
 *
 * Mutations: PLAIN_STORE NO_ROUND PUSH_REGARDLESS
 */
#define LENGTH 4
#define ROUNDS 2

#ifdef NO_ROUND
#define NONE 0
#else
#define NONE (round * 16)
#endif

#ifdef PLAIN_STORE
#define UNCHANGED true
#else
#define UNCHANGED (word == seen)
#endif

byte word;
byte moves[LENGTH];
chan answers = [ROUNDS] of { byte };
chan dones = [ROUNDS * LENGTH] of { byte };

inline claim() {
	do
	:: seen = word;
		if
		:: seen < NONE || seen - NONE >= LENGTH -> granted = 0; break
		:: else
		fi;
		select(granted : 1 .. LENGTH - (seen - NONE));
		if
		:: atomic { UNCHANGED -> word = seen + granted }; break
		:: else
		fi
	od
}

inline move(offset) {
	for (i : offset .. offset + granted - 1) {
		moves[i]++
	};
	claimed = claimed + granted
}

active proctype initiator() {
	byte round, seen, granted, claimed, i;
	bool asked;

end:	do
	:: answers ? round -> asked = true; claimed = 0
	:: asked ->
		claim();
		move(claimed);
		if
		:: granted -> dones ! granted
		:: else -> asked = false
		fi
#ifdef PUSH_REGARDLESS
	:: atomic { !asked && !claimed && !round -> word = 15 };
#else
	:: atomic { !asked && word == 0 && !round -> word = 15 };
#endif
		granted = LENGTH;
		move(0);
		dones ! LENGTH;
		break
	od
}

active proctype target() {
	byte round, seen, granted, claimed, settled, i;
	bool takes = true;

	answers ! round;
	do
	:: settled < LENGTH && takes ->
		claim();
		move(LENGTH - claimed - granted);
		settled = settled + granted;
		takes = granted > 0
	:: dones ? granted -> settled = settled + granted
	/* It may leave the rest to the initiator. */
	:: takes -> takes = false
	:: settled >= LENGTH ->
		for (i : 0 .. LENGTH - 1) {
			assert(moves[i] == 1);
			moves[i] = 0
		};
		/* A copy was refused, so everything moves again another way. */
		if
		:: round + 1 < ROUNDS && word % 16 == LENGTH ->
			round++;
			claimed = 0;
			settled = 0;
			takes = true;
			word = NONE;
			answers ! round
		:: break
		fi
	od
}
