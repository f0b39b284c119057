// Process-wide settings for a server, and a thread that regularly frees what has fallen out of use:
// cached explainers, idle GPU buffers, the allocator's free pages, and the room of stalled calls.
#pragma once

#include <thread>

#include "server/calls/environment.h"
#include "server/grpc/upload_meter.h"

namespace understory {

// Has the process's allocator give freed memory back. Call it before starting the server's threads.
void TuneAllocator();

// Has the allocator keep freed memory. Otherwise each of a command's batches would fault the same
// pages in again.
void KeepFreedMemory();

// Raises the limit on open files as far as it may, since the usual 1,024 is less than the ports can
// use.
void AllowMoreFiles();

// Does that freeing until the thread is stopped. Keeps references to both arguments.
std::jthread StartHousekeeping(const CallEnvironment& env, UploadMeter& uploads);

}  // namespace understory
