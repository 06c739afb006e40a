// Runs the kernels in KERNELS: as a library on the caller's memory, or as a program on its input.

#include <stdio.h>
#include <stdlib.h>

struct Job {
  int64_t kernel, threads, first_block, last_block;
  const char* src;
  char* dst;
  const void* arguments;
};
static Job job;

static void* run_thread(void* index) {
  flush_subnormals(true);
  threadIdx.x = uintptr_t(index);
  for (int64_t block = job.first_block; block < job.last_block; ++block) {
    blockIdx.x = block;
    synchronised = false;
    current_round = 0;
    next_round();
    KERNELS[job.kernel](job.src, job.dst, job.arguments);
    if (synchronised) pthread_barrier_wait(&barrier);  // The next block reuses shared memory.
  }
  return nullptr;
}

// Returns how many accesses there were, if `accesses` is given.
extern "C" int64_t run(const Job* next, Access* accesses, int64_t room) {
  job = *next;
  trace = accesses, trace_room = room, traced = 0;
  pthread_t threads[1024];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 17);
  pthread_barrier_init(&barrier, nullptr, job.threads);
  for (int64_t t = 0; t < job.threads; ++t)
    if (pthread_create(&threads[t], &small, run_thread, (void*)t)) abort();
  for (int64_t t = 0; t < job.threads; ++t) pthread_join(threads[t], nullptr);
  pthread_barrier_destroy(&barrier);
  pthread_attr_destroy(&small);
  return traced;
}

// A buffer ends with its allocation, so that the address sanitizer sees one byte too many.
struct Buffer {
  int64_t lead, size;
  char* memory;

  Buffer() {
    if (fread(&lead, 8, 1, stdin) != 1 || fread(&size, 8, 1, stdin) != 1) abort();
    if (posix_memalign((void**)&memory, 256, lead + size)) abort();
    if (int64_t(fread(memory + lead, 1, size, stdin)) != size) abort();
    memset(memory, 0x5A, lead);
  }
  ~Buffer() {
    for (int64_t at = 0; at < lead; ++at)
      if (memory[at] != 0x5A) abort();
    free(memory);
  }
};

// Each job comes with a count of operands, whose addresses end its arguments.
int main() {
  int64_t count;
  for (Job next; fread(&next, 8, 4, stdin) == 4 && fread(&count, 8, 1, stdin) == 1;) {
    const Buffer arguments, src, dst, *const operands = new Buffer[count];
    char** const addresses = (char**)(arguments.memory + arguments.size) - count;
    for (int64_t k = 0; k < count; ++k) addresses[k] = operands[k].memory;
    next.arguments = arguments.memory;
    next.src = src.memory + src.lead;
    next.dst = dst.memory + dst.lead;
    run(&next, nullptr, 0);
    fwrite(next.dst, 1, dst.size, stdout);
    for (int64_t k = 0; k < count; ++k) fwrite(operands[k].memory, 1, operands[k].size, stdout);
    fflush(stdout);
    delete[] operands;
  }
}
