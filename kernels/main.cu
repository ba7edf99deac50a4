// The workload binary. It runs its tasks in order on the first visible device and judges nothing.
// Exit: 0 no wrong data, 1 wrong data, 3 could not run.
#include "cells/cells.h"
#include "gemm/gemm.h"
#include "idle/idle.h"
#include "stream/stream.h"

namespace {

const std::map<std::string, void (*)(Run&)> kKinds = {
    {"idle", idle_wake},
    {"read", stream_read},
    {"write", stream_write},
    {"pingpong", stream_pingpong},
    {"march", cells_march},
    {"retention", cells_retention},
    {"gemm", gemm},
};

bool run_tasks(const std::vector<Task>& tasks) {
  if (tasks.empty()) throw std::invalid_argument("no task given; use `pantheon-accept run`");
  bool clean = true;
  for (const Task& task : tasks) {
    if (!kKinds.count(task.kind)) throw std::invalid_argument("unknown task " + task.kind);
    if (task.kind == "idle") hold(task.number("seconds", 0));
    const DeviceInfo device = open_device();
    Event("device").text("name", device.name).text("uuid", device.uuid).print();
    Run run(task);
    kKinds.at(task.kind)(run);
    clean &= !run.failed();
  }
  return clean;
}

}  // namespace

int main(int count, char** words) {
  Event("start").text("backend", kBackend).flag("simulated", kSimulated).print();
  try {
    return run_tasks(parse_tasks(count, words)) ? 0 : 1;
  } catch (const DeviceError& error) {
    Event("failure").text("message", error.what()).count("code", error.code).print();
  } catch (const std::exception& error) {
    Event("failure").text("message", error.what()).print();
  }
  return 3;
}
