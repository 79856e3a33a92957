# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
#
# Runs a program of libfabric's fabtests as a server and a client: on loopback,
# or on the first two nodes if scripts/lib/nodes.sh has made some.

# has_socket PORT STATE_PATTERN [PID]
# Reads /proc, because GPU containers often lack ss. State 0A is "listening".
has_socket() {
	grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [^ ]+ $2" \
		"/proc/${3:-self}"/net/tcp{,6}
}

# Prints a port that nothing uses, from below the kernel's ephemeral range.
free_port() {
	local port

	while port=$((10000 + RANDOM % 20000)); do
		has_socket "$port" .. || break
	done
	echo "$port"
}

# wait_for_listener PID PORT
# The client tries to connect only once. Fails if the server exits first.
wait_for_listener() {
	until has_socket "$2" 0A "$1"; do
		kill -0 "$1" 2>/dev/null || return 1
		sleep 0.02
	done
}

# wait_for_all PID...
# Returns at the first failure, as the other side would only await its timeout.
wait_for_all() {
	local pid running=yes

	while [[ $running ]]; do
		sleep 0.1
		running=
		for pid; do
			if kill -0 "$pid" 2>/dev/null; then
				running=yes
			else
				wait "$pid" || return
			fi
		done
	done
}

# run_pair PROGRAM [OPTION...]
# Prints the client's output. If either side fails, or takes longer than
# PAIR_TIMEOUT seconds, prints both sides' output to stderr and fails.
run_pair() (
	limit=${PAIR_TIMEOUT:-120}
	port=$(free_port)
	logs=$(mktemp -d)
	trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$logs"' EXIT
	trap 'exit 130' INT TERM

	server=127.0.0.1 client=127.0.0.1 on_server=() on_client=()
	if [[ ${CUDASHM_TEST_NODES:-} ]]; then
		server=10.77.0.1 on_server=(ip netns exec node0)
		client=10.77.0.2 on_client=(ip netns exec node1)
	fi

	# -E swaps the endpoints' addresses over a socket.
	command=(timeout --kill-after=5 "$limit" "$@" "-E=$port")
	"${on_server[@]}" "${command[@]}" -s "$server" &>"$logs/server" &
	pids=($!)
	if wait_for_listener $! "$port"; then
		"${on_client[@]}" "${command[@]}" -s "$client" "$server" \
			&>"$logs/client" &
		pids+=($!)
	fi

	status=0
	wait_for_all "${pids[@]}" || status=$?
	if ((status == 0)); then
		cat "$logs/client"
		exit
	fi

	((status != 124)) || status="124 (timed out after $limit s)"
	echo "$*: exit status $status" >&2
	(cd "$logs" && tail -v -n 30 -- *) >&2
	exit 1
)
