// The chores that keep a shared server's memory free, which no call's own work would prompt.
#pragma once

#include <thread>

#include "server/calls/environment.h"
#include "server/grpc/upload_meter.h"

namespace understory {

// Has the process's allocator give freed memory back. Call it before starting the server's threads.
void TuneAllocator();

// The opposite, for a command, whose every batch would otherwise fault the same pages in again.
void KeepFreedMemory();

// Raises the limit on open files as far as it may, since the usual 1,024 is less than the ports can
// use.
void AllowMoreFiles();

// Does the chores until the thread is stopped. Keeps references to both arguments.
std::jthread StartHousekeeping(const CallEnvironment& env, UploadMeter& uploads);

}  // namespace understory
