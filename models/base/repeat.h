// Runs a task periodically on a background thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

namespace understory {

// Calls `task` after each `period`, until the thread is stopped or destroyed.
template <typename Task>
std::jthread Repeat(std::chrono::duration<double> period, Task task) {
  return std::jthread([period, task = std::move(task)](const std::stop_token& stop) mutable {
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    while (!never.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) task();
  });
}

}  // namespace understory
