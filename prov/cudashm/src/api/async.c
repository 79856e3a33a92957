/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The thread runs while any endpoint is enabled. It never waits for an
 * endpoint's lock, and leaves as soon as the application is back.
 */
#include "api/ep.h"
#include "ops/stream/stream.h"

#define NEVER UINT64_MAX

#define POLLS_PER_TURN 16

/*
 * Work that is in transit usually ends within this time. After it the thread
 * naps, for a quarter of the time that it has waited already.
 */
#define SPIN (15 * CUDASHM_US)
#define SHORTEST_NAP (20 * CUDASHM_US)

/*
 * A check takes some microseconds from an application on the same core, so the
 * period doubles for as long as checks find no work.
 */
#define SHORTEST_CHECK_PERIOD (50 * CUDASHM_US)
#define LONGEST_CHECK_PERIOD (8 * CUDASHM_MS)
#define FORGET_PERIOD_AFTER (100 * CUDASHM_MS)
/* An application that makes no call for this long after a check is absent. */
#define ABSENT_AFTER (50 * CUDASHM_US)

#define STREAMS_RETRY (100 * CUDASHM_US)

/*
 * A thread that wakes on a shared core before it has slept for as long as it
 * ran must wait for the scheduler's next tick. So it rests after a burst of
 * small operations. For a large transfer the pauses would cost more than that.
 */
#define BURST (25 * CUDASHM_US)
#define LONGEST_REST (100 * CUDASHM_US)
#define LARGE_BURST_BYTES (64U << 10)

/* The thread may be in a driver call that waits for a long kernel. */
#define EXIT_TIMEOUT (50 * CUDASHM_MS)

/* This serialises starting and stopping, and is taken before `lock`. */
static pthread_mutex_t lifetime_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;

/* The thread holds this while it works. It guards the list. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static DEFINE_LIST(clients);
/* A mutex is not fair, so the thread gives way while this is set. */
static _Atomic bool lock_wanted;
static _Atomic bool exiting;

static struct {
	/* How much longer the thread has run than slept, as of `time`. */
	uint64_t lead, time;
	/* Its work since it last slept, mostly in bytes. */
	uint64_t work;
} burst;

static uint32_t presence_of(struct cudashm_ep *ep)
{
	return cudashm_load(cudashm_transport_presence(&ep->transport));
}

static void begin_serving(struct cudashm_fid_ep *endpoint, uint64_t time)
{
	endpoint->async.presence = presence_of(&endpoint->core);
	endpoint->async.next_poll = endpoint->async.latest_work = time;
}

/*
 * A poll that only sends or copies receives no frame, so its work is measured
 * by the counters. The CM thread may be adding to them in a drain.
 */
static uint64_t work_done(const struct cudashm_ep *ep)
{
	uint64_t sum = ep->awaited.rounds;

	for (size_t i = 0; i < ARRAY_SIZE(ep->stats.path); i++)
		sum += __atomic_load_n(&ep->stats.path[i].operations,
				       __ATOMIC_RELAXED) +
		       __atomic_load_n(&ep->stats.path[i].bytes,
				       __ATOMIC_RELAXED);
	return sum;
}

static uint64_t after_nap(const struct cudashm_async_client *client,
			  uint64_t now)
{
	return now + MAX((now - client->latest_work) / 4, SHORTEST_NAP);
}

/* Returns when to poll again, or 0 if there is no need. */
static uint64_t poll_locked(struct cudashm_fid_ep *endpoint)
{
	struct cudashm_async_client *client = &endpoint->async;
	struct cudashm_ep *ep = &endpoint->core;
	const uint64_t before = work_done(ep);
	const bool found = cudashm_progress_in_background(ep);
	const uint64_t work = work_done(ep) - before;
	const uint64_t now = cudashm_now_ns();

	burst.work += work;
	if (endpoint->may_have_sleeper)
		cudashm_progress_wake_if_needed(ep);
	if (work)
		client->check_period = SHORTEST_CHECK_PERIOD;
	if (found || work)
		return client->latest_work = now;
	if (cudashm_is_in_transit(ep))
		return now - client->latest_work < SPIN ?
			       now :
			       after_nap(client, now);
	return cudashm_has_own_work(ep) ? after_nap(client, now) : 0;
}

static bool is_back(struct cudashm_fid_ep *endpoint)
{
	const uint32_t presence = presence_of(&endpoint->core);

	return presence != endpoint->async.presence ||
	       presence & CUDASHM_PRESENCE_POLLING;
}

static void serve(struct cudashm_fid_ep *endpoint)
{
	struct cudashm_async_client *client = &endpoint->async;
	struct cudashm_ep *ep = &endpoint->core;
	int error;

	if (is_back(endpoint)) {
		client->next_poll = 0;
		/*
		 * The application may leave again without seeing another node's
		 * request, so schedule a check.
		 */
		if (cudashm_transport_has_doorbells(&ep->transport))
			atomic_compare_exchange_strong(&ep->async.checks_left,
						       &(uint8_t){0}, 1);
		return;
	}
	error = cudashm_lock_try(endpoint->lock);
	if (!error) {
		client->next_poll = poll_locked(endpoint);
		cudashm_unlock(endpoint->lock);
	} else if (error == -FI_EBUSY) {
		client->next_poll = after_nap(client, cudashm_now_ns());
	} else {
		CUDASHM_WARN_ONCE(
			"membarrier is refused now, so peers must wait until this process polls\n");
		client->next_poll = 0;
	}
}

static void check(struct cudashm_fid_ep *endpoint, uint64_t now)
{
	struct cudashm_async_client *client = &endpoint->async;
	struct cudashm_ep *ep = &endpoint->core;

	atomic_fetch_sub(&ep->async.checks_left, 1);
	client->next_check = 0;
	client->latest_check = now;
	client->check_period = MIN(2 * client->check_period,
				   LONGEST_CHECK_PERIOD);
	if ((!client->next_poll || is_back(endpoint)) &&
	    (presence_of(ep) & CUDASHM_PRESENCE_UNFINISHED ||
	     cudashm_transport_has_doorbells(&ep->transport)))
		begin_serving(endpoint, now + ABSENT_AFTER);
}

static void watch(struct cudashm_fid_ep *endpoint, uint64_t now)
{
	struct cudashm_async_client *client = &endpoint->async;

	if (client->next_check && now >= client->next_check)
		check(endpoint, now);
	if (client->next_check ||
	    !atomic_load(&endpoint->core.async.checks_left))
		return;
	if (now - client->latest_check > FORGET_PERIOD_AFTER)
		client->check_period = SHORTEST_CHECK_PERIOD;
	client->next_check = now + client->check_period;
}

/* Returns when the alarm is due, or 0. */
static uint64_t ring_alarm(struct cudashm_ep *ep, uint64_t now)
{
	const uint64_t alarm = atomic_load(&ep->async.alarm);

	if (!alarm || now < alarm)
		return alarm;
	atomic_store(&ep->async.alarm, 0);
	cudashm_transport_wake(&ep->transport);
	return 0;
}

/*
 * A CUDA stream cannot nudge, so its endpoint is polled at the times that it
 * asks for. Returns the next, or NEVER.
 */
static uint64_t serve_streams(struct cudashm_fid_ep *endpoint, uint64_t now)
{
	struct cudashm_ep *ep = &endpoint->core;
	const uint64_t due = ep->streams_due;

	if (!CUDASHM_HAVE_CUDA || !due || now < due)
		return due ?: NEVER;
	if (cudashm_lock_try(endpoint->lock))
		return now + STREAMS_RETRY;
	endpoint->async.next_poll = poll_locked(endpoint);
	endpoint->async.presence = presence_of(ep);
	cudashm_streams_plan_poll(ep);
	cudashm_unlock(endpoint->lock);
	return ep->streams_due;
}

/* Returns when the endpoint needs its next turn. */
static uint64_t take_turn(struct cudashm_fid_ep *endpoint)
{
	struct cudashm_async_client *client = &endpoint->async;
	const uint64_t now = cudashm_now_ns();
	const uint64_t alarm = ring_alarm(&endpoint->core, now);
	const uint64_t streams = serve_streams(endpoint, now);

	if (cudashm_transport_take_nudge(&endpoint->core.transport))
		begin_serving(endpoint, now);
	for (size_t i = 0; i < POLLS_PER_TURN && client->next_poll &&
			   client->next_poll <= cudashm_now_ns();
	     i++)
		serve(endpoint);
	watch(endpoint, now);
	return MIN(MIN(client->next_poll ?: NEVER, client->next_check ?: NEVER),
		   MIN(alarm ?: NEVER, streams));
}

static void pause_until(uint64_t next, uint32_t seen)
{
	const uint64_t now = cudashm_now_ns();

	burst.lead = MIN(burst.lead + now - burst.time, LONGEST_REST - BURST);
	burst.time = now;
	if (burst.lead < BURST && next <= now)
		return;
	if (burst.lead >= BURST && burst.work < LARGE_BURST_BYTES)
		usleep((burst.lead + BURST) / CUDASHM_US);
	else if (next <= now)
		burst.lead = 0;
	cudashm_nudges_await(seen, next);
	burst.time = cudashm_now_ns();
	burst.lead -= MIN(burst.lead, burst.time - now);
	burst.work = 0;
}

static void run(void *unused)
{
	cudashm_lock_become_guest();
	cudashm_thread_make_prompt();
	pthread_mutex_lock(&lock);
	while (!dlist_empty(&clients)) {
		const uint32_t seen = cudashm_nudges_count();
		struct cudashm_fid_ep *endpoint;
		uint64_t next = NEVER;

		dlist_foreach_container(&clients, struct cudashm_fid_ep,
					endpoint, async.entry) {
			const uint64_t due = exiting ? NEVER :
						       take_turn(endpoint);

			next = MIN(next, due);
		}
		pthread_mutex_unlock(&lock);
		pause_until(next, seen);
		while (lock_wanted)
			sched_yield();
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

/* The libraries that a poll calls are about to be torn down. */
static void stop_at_exit(void)
{
	const uint64_t start = cudashm_now_ns();

	exiting = true;
	while (pthread_mutex_trylock(&lock)) {
		if (cudashm_now_ns() - start > EXIT_TIMEOUT)
			return;
		cudashm_back_off(start);
	}
	pthread_mutex_unlock(&lock);
}

static void forget_after_fork(void)
{
	pthread_mutex_init(&lifetime_lock, NULL);
	pthread_mutex_init(&lock, NULL);
	dlist_init(&clients);
	lock_wanted = false;
}

static void watch_process(void)
{
	atexit(stop_at_exit);
	pthread_atfork(NULL, NULL, forget_after_fork);
}

/* Returns whether the endpoint is, or was, the only one. */
static bool set_listed(struct cudashm_fid_ep *endpoint, bool listed)
{
	struct dlist_entry *entry = &endpoint->async.entry;
	bool alone;

	lock_wanted = true;
	pthread_mutex_lock(&lock);
	lock_wanted = false;
	if (listed)
		dlist_insert_tail(entry, &clients);
	alone = entry->next == entry->prev;
	if (!listed)
		dlist_remove_init(entry);
	pthread_mutex_unlock(&lock);
	cudashm_nudges_wake();
	return alone;
}

int cudashm_async_attach(struct cudashm_fid_ep *endpoint)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error = 0;

	pthread_once(&once, watch_process);
	pthread_mutex_lock(&lifetime_lock);
	if (dlist_empty(&endpoint->async.entry) && set_listed(endpoint, true))
		error = cudashm_thread_start(&thread, "cudashm-async", run,
					     NULL, NULL);
	if (error)
		set_listed(endpoint, false);
	pthread_mutex_unlock(&lifetime_lock);
	return error;
}

void cudashm_async_detach(struct cudashm_fid_ep *endpoint)
{
	pthread_mutex_lock(&lifetime_lock);
	if (!dlist_empty(&endpoint->async.entry) && set_listed(endpoint, false))
		pthread_join(thread, NULL);
	pthread_mutex_unlock(&lifetime_lock);
}
