// A program that knows only NCCL's C interface and the CUDA driver's.
//
// usage: client threads|processes|one-thread RANKS [WHAT]
// WHAT is `all` (the default), `sum`, `dying`, `nodes` (two of them) or `late`.

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct { char bytes[128]; } Id;
typedef void *Comm, *Stream;
typedef uint64_t Address;
enum { FLOAT = 7, SUM = 0, MAX = 2, AVG = 4, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, REMOTE_ERROR = 6 };

int ncclGetUniqueId(Id *), ncclCommInitRank(Comm *, int, Id, int), ncclCommInitAll(Comm *, int, const int *);
int ncclCommSplit(Comm, int, int, Comm *, void *), ncclCommShrink(Comm, int *, int, Comm *, void *, int);
int ncclCommCount(Comm, int *), ncclCommUserRank(Comm, int *), ncclCommGetAsyncError(Comm, int *);
int ncclCommFinalize(Comm), ncclCommDestroy(Comm), ncclCommAbort(Comm), ncclGroupStart(void), ncclGroupEnd(void);
int ncclAllReduce(Address, Address, size_t, int, int, Comm, Stream);
int ncclReduceScatter(Address, Address, size_t, int, int, Comm, Stream);
int ncclAllGather(Address, Address, size_t, int, Comm, Stream);
int ncclBroadcast(Address, Address, size_t, int, int, Comm, Stream);
int ncclSend(Address, size_t, int, int, Comm, Stream), ncclRecv(Address, size_t, int, int, Comm, Stream);
int ncclRedOpCreatePreMulSum(int *, void *, int, int, Comm), ncclRedOpDestroy(int, Comm);
int ncclMemAlloc(Address *, size_t), ncclMemFree(Address), ncclDevCommCreate(Comm, void *, void *);
int ncclCommWindowRegister(Comm, Address, size_t, void **, int), ncclCommWindowDeregister(Comm, void *);
const char *ncclGetLastError(Comm);

int cuInit(int), cuDeviceGetCount(int *), cuDevicePrimaryCtxRetain(void **, int);
int cuCtxSetCurrent(void *), cuCtxGetCurrent(void **), cuMemAlloc_v2(Address *, size_t);
int cuStreamCreate(Stream *, int), cuStreamSynchronize(Stream), cuMemcpyAsync(Address, Address, size_t, Stream);
int cuStreamBeginCapture_v2(Stream, int), cuStreamEndCapture(Stream, void **);
int cuGraphInstantiateWithFlags(void **, void *, uint64_t), cuGraphLaunch(void *, Stream);

#define REQUIRE(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, ncclGetLastError(0)), exit(1)
#define OK(call) REQUIRE((call) == 0)
#define EACH(i, count) for (int i = 0; i < (count); i++)

// A part is not a whole number of 16-byte units, and LARGE is past what packets carry over NVLink.
enum { COUNT = 21, LARGE = 70000, MOST_RANKS = 16, ROOM = LARGE + 64 };

typedef struct {
  int rank;
  Comm comm;
  void *context;
  Stream streams[2];
  Address input, output;
} Rank;

static int ranks;
static const char *what;
static struct { pthread_barrier_t barrier; Id id; } *shared;

static int is(const char *name) { return !strcmp(what, name); }
static float value(int rank, int i) { return (float)((i * 7 + rank * 13) % 101); }
static float total(int i) { float sum = 0; EACH(rank, ranks) sum += value(rank, i); return sum; }
// Where ranks share a GPU, none may allocate or free while another's kernel waits.
static void meet(void) { pthread_barrier_wait(&shared->barrier); }

static void fill(Rank *r, Address at, int count) {
  float *values = malloc(4 * count);
  EACH(i, count) values[i] = value(r->rank, i);
  OK(cuMemcpyAsync(at, (Address)values, 4 * count, r->streams[0]) || cuStreamSynchronize(r->streams[0]));
  free(values);
}

#define EXPECT(r, at, count, expected) do { \
    float *got = malloc(4 * (count)); \
    OK(cuStreamSynchronize((r)->streams[0])); \
    OK(cuMemcpyAsync((Address)got, at, 4 * (count), (r)->streams[0]) || cuStreamSynchronize((r)->streams[0])); \
    EACH(i, count) REQUIRE(got[i] == (expected)); \
    free(got); \
  } while (0)

// Each rank's buffers start at offsets of its own.
static Rank open_gpu(int rank) {
  Rank r = {.rank = rank};
  int gpus;
  OK(cuInit(0) || cuDeviceGetCount(&gpus) || cuDevicePrimaryCtxRetain(&r.context, rank % gpus));
  OK(cuCtxSetCurrent(r.context) || cuStreamCreate(r.streams, 1) || cuStreamCreate(r.streams + 1, 1));
  OK(cuMemAlloc_v2(&r.input, 4 * ROOM) || cuMemAlloc_v2(&r.output, 4 * ROOM));
  r.input += 4 * (rank % 5), r.output += 4 * (rank % 3);
  fill(&r, r.input, LARGE);
  return r;
}

static void collectives(Rank *r) {
  Stream stream = r->streams[0], other = r->streams[1];
  // Nothing but the communicator orders these two, which are on different streams.
  OK(ncclReduceScatter(r->input, r->output + 4 * COUNT * r->rank, COUNT, FLOAT, SUM, r->comm, other));
  OK(ncclAllGather(r->output + 4 * COUNT * r->rank, r->output, COUNT, FLOAT, r->comm, stream));
  EXPECT(r, r->output, COUNT * ranks, total(i));

  // The operator is gone before its group ends, and only the root has something to broadcast.
  int op, root = ranks - 1;
  float weight = r->rank == 1 ? 3 : 1;
  OK(ncclRedOpCreatePreMulSum(&op, &weight, FLOAT, 1, r->comm) || ncclGroupStart());
  OK(ncclAllReduce(r->input, r->output, COUNT, FLOAT, op, r->comm, other) || ncclRedOpDestroy(op, r->comm));
  OK(ncclBroadcast(r->rank == root ? r->input : 0, r->output + 4 * COUNT, COUNT, FLOAT, root, r->comm, stream));
  OK(ncclGroupEnd());
  EXPECT(r, r->output, 2 * COUNT, i < COUNT ? total(i) + 2 * value(1, i) : value(root, i - COUNT));

  OK(ncclGroupStart());
  EACH(peer, ranks) {
    OK(ncclRecv(r->output + 4 * COUNT * peer, COUNT, FLOAT, peer, r->comm, stream));
    OK(ncclSend(r->input + 4 * COUNT * peer, COUNT, FLOAT, peer, r->comm, stream));
  }
  OK(ncclGroupEnd());
  EXPECT(r, r->output, COUNT * ranks, value(i / COUNT, COUNT * r->rank + i % COUNT));

  void *graph, *replay;
  OK(cuStreamBeginCapture_v2(stream, 1));
  OK(ncclAllReduce(r->output, r->output, COUNT, FLOAT, SUM, r->comm, stream));
  OK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiateWithFlags(&replay, graph, 0));
  meet();
  OK(ncclAllReduce(r->input, r->output, COUNT, FLOAT, SUM, r->comm, other) || cuGraphLaunch(replay, stream));
  OK(ncclAllReduce(r->output, r->output, COUNT, FLOAT, SUM, r->comm, other) || cuStreamSynchronize(other));
  EXPECT(r, r->output, COUNT, ranks * ranks * total(i));
}

static void refusals(Rank *r) {
  char own[32];
  sprintf(own, "there is no type %d", 12 + r->rank);
  REQUIRE(ncclAllReduce(r->input, r->output, 1, 12 + r->rank, SUM, r->comm, 0) == INVALID_ARGUMENT);
  meet();
  REQUIRE(strstr(ncclGetLastError(0), own));
  REQUIRE(ncclAllReduce(r->input, r->output, 1, FLOAT, 9, r->comm, 0) == INVALID_ARGUMENT);
  REQUIRE(ncclAllReduce(0, r->output, 1, FLOAT, SUM, r->comm, 0) == INVALID_ARGUMENT);
  REQUIRE(ncclSend(r->input, 1, FLOAT, ranks, r->comm, 0) == INVALID_ARGUMENT);
  REQUIRE(ncclDevCommCreate(r->comm, 0, 0) == INVALID_USAGE && ncclGroupEnd() == INVALID_USAGE);
}

// Pairs split off, but for the first, in the reverse order. They use a window, and large buffers.
static void pairs(Rank *r) {
  Comm pair;
  Address memory;
  void *window;
  int rank, peer = r->rank ^ 1, colour = r->rank / 2 == 1 ? 0 : -1;
  meet();
  OK(ncclCommSplit(r->comm, colour, -r->rank, &pair, 0));
  REQUIRE((pair != 0) == (colour == 0));
  if (!pair) return;
  REQUIRE(ncclCommUserRank(pair, &rank) == 0 && rank == peer % 2);
  OK(ncclMemAlloc(&memory, 4 * ROOM) || ncclCommWindowRegister(pair, memory + 64, 4 * LARGE, &window, 1));
  fill(r, memory + 64, LARGE);
  OK(ncclAllReduce(memory + 64, memory + 64, LARGE, FLOAT, SUM, pair, r->streams[0]));
  OK(ncclAllReduce(r->input, r->output, LARGE, FLOAT, AVG, pair, r->streams[0]));
  EXPECT(r, memory + 64, LARGE, value(r->rank, i) + value(peer, i));
  EXPECT(r, r->output, LARGE, (value(r->rank, i) + value(peer, i)) / 2);
  OK(ncclCommWindowDeregister(pair, window) || ncclMemFree(memory) || ncclCommDestroy(pair));
  REQUIRE(ncclCommUserRank(pair, &rank) == INVALID_ARGUMENT);
}

// The last rank is killed. The others get an error, and carry on without it.
static void dying(Rank *r) {
  int error, last = ranks - 1;
  Comm rest;
  meet();
  if (r->rank == last) raise(SIGKILL);
  OK(ncclAllReduce(r->input, r->output, COUNT, FLOAT, SUM, r->comm, r->streams[0]));
  OK(cuStreamSynchronize(r->streams[0]) || ncclCommGetAsyncError(r->comm, &error));
  printf("%s\n", ncclGetLastError(0));
  REQUIRE(error == REMOTE_ERROR && ncclAllReduce(r->input, r->output, 1, FLOAT, SUM, r->comm, 0) == error);
  OK(ncclCommShrink(r->comm, &last, 1, &rest, 0, 1) || ncclCommAbort(r->comm));
  OK(ncclAllReduce(r->input, r->output, COUNT, FLOAT, SUM, r->comm = rest, r->streams[0]));
  EXPECT(r, r->output, COUNT, total(i) - value(last, i));
}

static void *one_rank(void *number) {
  int rank = (intptr_t)number;
  void *context;
  if (is("nodes")) setenv("NCCL_HOSTID", 2 * rank < ranks ? "first" : "second", 1);
  Rank r = open_gpu(rank);
  if (rank == 0) OK(ncclGetUniqueId(&shared->id));
  meet();
  if (is("late") && rank == 1) sleep(3);
  OK(ncclCommInitRank(&r.comm, ranks, shared->id, rank));
  meet();
  OK(ncclGroupStart() || ncclAllReduce(r.input, r.output, COUNT, FLOAT, SUM, r.comm, r.streams[0]) || ncclGroupEnd());
  EXPECT(&r, r.output, COUNT, total(i));
  if (is("all")) collectives(&r), refusals(&r), pairs(&r), meet();
  if (is("dying")) dying(&r);
  OK(ncclCommDestroy(r.comm));
  REQUIRE(cuCtxGetCurrent(&context) == 0 && context == r.context);
  return 0;
}

// As nccl-tests' -g does, it leaves one GPU current, and gives every rank its default stream.
static void one_thread(void) {
  Rank all[MOST_RANKS];
  Comm comms[MOST_RANKS];
  void *context;
  EACH(rank, ranks) all[rank] = open_gpu(rank);
  OK(ncclCommInitAll(comms, ranks, 0) || ncclGroupStart());
  EACH(rank, ranks) OK(ncclAllReduce(all[rank].input, all[rank].output, COUNT, FLOAT, SUM, comms[rank], 0));
  OK(ncclGroupEnd());
  REQUIRE(cuCtxGetCurrent(&context) == 0 && context == all[ranks - 1].context);
  EACH(rank, ranks) {
    OK(cuCtxSetCurrent(all[rank].context) || cuStreamSynchronize(0));
    EXPECT(&all[rank], all[rank].output, COUNT, total(i));
  }
  EACH(rank, ranks) OK(ncclCommFinalize(comms[rank]) || ncclCommDestroy(comms[rank]));
}

int main(int count, char **words) {
  pthread_t threads[MOST_RANKS];
  pthread_barrierattr_t across;
  int status, failed = 0;
  alarm(300);
  ranks = atoi(words[2]), what = count > 3 ? words[3] : "all";
  shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_init(&across), pthread_barrierattr_setpshared(&across, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &across, ranks);
  if (!strcmp(words[1], "threads")) {
    EACH(rank, ranks) pthread_create(threads + rank, 0, one_rank, (void *)(intptr_t)rank);
    EACH(rank, ranks) pthread_join(threads[rank], 0);
  } else if (!strcmp(words[1], "processes")) {
    pid_t children[MOST_RANKS];
    EACH(rank, ranks) if (!(children[rank] = fork())) alarm(300), one_rank((void *)(intptr_t)rank), exit(0);
    while (!failed && wait(&status) > 0) failed = is("dying") ? WEXITSTATUS(status) : status;
    if (failed) EACH(rank, ranks) kill(children[rank], SIGKILL);
  } else {
    one_thread();
  }
  return failed != 0;
}
