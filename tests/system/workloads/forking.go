// Forks a thousand times from C, beside goroutines that count in the C heap, collect garbage,
// sleep, and end their threads. Prints how many children saw no single moment.
package main

/*
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kCells = 8 };
static volatile long *cells[kCells], outside;

static void make_cells(void) {
  for (int index = 0; index < kCells; ++index) cells[index] = calloc(1, 300000);
}

static void count(void) {
  const long next = ++outside;
  for (int index = 0; index < kCells; ++index) *cells[index] = next;
}

static int is_torn(void) {
  long newer = outside;
  for (int index = 0; index < kCells; newer = *cells[index++]) {
    if (*cells[index] > newer || *cells[index] < outside - 1) return 1;
  }
  return 0;
}

static int fork_is_bad(void) {
  int status = 0;
  const pid_t child = fork();
  if (child == 0) _exit(is_torn());
  return child < 0 || waitpid(child, &status, 0) != child || status != 0;
}
*/
import "C"

import (
	"fmt"
	"runtime"
	"time"
)

var garbage []byte

func forever(work func()) {
	go func() {
		for {
			work()
		}
	}()
}

func main() {
	C.make_cells()
	forever(func() { C.count() })
	forever(func() { garbage = make([]byte, 1<<16); time.Sleep(50 * time.Microsecond) })
	forever(func() { go runtime.LockOSThread(); time.Sleep(time.Millisecond) })
	bad := 0
	for round := 0; round < 1000; round++ {
		bad += int(C.fork_is_bad())
	}
	fmt.Println(bad)
}
