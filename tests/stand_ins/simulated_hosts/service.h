// npud's API for many hosts of one job. The ranks are only numbers, and step by the clock.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

namespace npud::simulation {

inline constexpr int kRanksPerHost = 8;

struct Cluster {
  int host_count = 0;
  int slow_host = 0;  // Its second rank is slow in the data loader.
};

// Says which host the calls on that descriptor of gRPC's are for. Thread-safe.
void AssignConnection(int fd, int host);

std::unique_ptr<grpc::Service> NewService(Cluster cluster);

}  // namespace npud::simulation
