// Groups, ranks and the matrices that they allocate.
#include <algorithm>

#include "bindings/c/rank_handle.hpp"
#include "bindings/c/status.hpp"
#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/cuda_driver.hpp"
#include "draftgraph/internal/fail.hpp"

using namespace draftgraph;
using namespace draftgraph::c;

struct dg_group {  // NOLINT(readability-identifier-naming): the C header names it
  std::shared_ptr<RankGroup> group;
  std::map<int, std::shared_ptr<dg_rank>> ranks;
};

namespace {

static_assert(DG_TRANSPORT_NCCL == static_cast<int>(Transport::Nccl));

// The caller's all-gather takes equal parts, so each message goes in one with its length.
HostAllGather with_equal_parts(const dg_group_options& options) {
  struct Part {
    std::uint32_t length;
    std::array<char, 1024> bytes;
  };
  return [options](const std::string& message) {
    Part mine{};
    mine.length = message.copy(mine.bytes.data(), mine.bytes.size());
    std::vector<Part> parts(options.world_size);
    if (const int result =
            options.all_gather(options.all_gather_context, &mine, parts.data(), sizeof mine)) {
      fail(ErrorCode::PeerFailure, "all_gather returned ", result);
    }
    std::vector<std::string> messages;
    messages.reserve(parts.size());
    for (const auto& [length, bytes] : parts) {
      messages.emplace_back(bytes.data(), std::min<std::size_t>(length, bytes.size()));
    }
    return messages;
  };
}

std::vector<int> devices_in(const dg_group_options& options) {
  const int count = options.device_count;
  if (options.devices == nullptr && count == 0) return {0};
  const int most = options.all_gather == nullptr ? RankGroup::kMaxRanks : 1;
  if (count < 1 || count > most) {
    fail(ErrorCode::InvalidInput, "device_count must be from 1 to ", most, ", not ", count);
  }
  return {&required("devices", options.devices), options.devices + count};
}

std::shared_ptr<RankGroup> make_group(const dg_group_options& options) {
  const std::vector<int> devices = devices_in(options);
  Deadlines deadlines;
  for (const auto& [deadline, ms] : {std::pair(&deadlines.host, options.host_deadline_ms),
                                     {&deadlines.device, options.device_deadline_ms},
                                     {&deadlines.nccl_grace, options.nccl_grace_ms}}) {
    if (ms != 0) *deadline = std::chrono::milliseconds(ms);
  }
  TransportOptions transport{as_enum("transport", options.transport, Transport::Nccl)};
  if (options.spare_sms != nullptr) transport.spare_sms = *options.spare_sms;
  const std::shared_ptr<Driver> driver =
      options.is_virtual != 0 ? make_cpu_driver(CpuModelOptions::kMaxDevices) : make_cuda_driver();
  if (options.all_gather != nullptr) {
    const Membership membership{options.rank, options.world_size, devices[0],
                                with_equal_parts(options)};
    return std::make_shared<RankGroup>(driver, membership, deadlines, transport);
  }
  if (options.rank != 0 || (options.world_size != 0 && options.world_size != std::ssize(devices))) {
    fail(ErrorCode::InvalidInput, "all_gather is null, but rank and world_size need it");
  }
  return std::make_shared<RankGroup>(driver, devices, deadlines, transport);
}

}  // namespace

dg_status dg_group_create(const dg_group_options* options, dg_group** group) {
  return status_of([&] {
    required("group", group) = nullptr;
    auto made = std::make_unique<dg_group>(make_group(read_sized("options", options)));
    for (const std::shared_ptr<Rank>& rank : made->group->local_ranks()) {
      made->ranks[rank->index()] = std::make_shared<dg_rank>(made->group, rank->index());
    }
    *group = made.release();
  });
}

void dg_group_destroy(dg_group* group) { delete group; }

dg_status dg_group_rank(dg_group* group, int32_t index, dg_rank** rank) {
  return status_of([&] {
    required("rank", rank) = nullptr;
    *rank = required("group", group).ranks.at(group->group->rank(index)->index()).get();
  });
}

dg_status dg_group_run(dg_group* group, dg_task task, void* context) {
  return status_of([&] {
    required("task", task);
    required("group", group).group->run([&](Rank& rank) {
      dg_rank* handle = group->ranks.at(rank.index()).get();
      handle->within_run([&] { expect_ok([&] { return task(handle, context); }); });
    });
  });
}

int32_t dg_rank_index(const dg_rank* rank) { return rank == nullptr ? -1 : rank->rank()->index(); }
int32_t dg_rank_world_size(const dg_rank* rank) {
  return rank == nullptr ? -1 : rank->rank()->world_size();
}

int32_t dg_rank_device(const dg_rank* rank) {
  return rank == nullptr ? -1 : rank->rank()->device();
}

void* dg_rank_stream(const dg_rank* rank) {
  return rank == nullptr ? nullptr : rank->rank()->stream().handle;
}

size_t dg_rank_device_bytes(const dg_rank* rank) {
  return rank == nullptr ? 0 : rank->rank()->device_bytes();
}

dg_status dg_rank_synchronize(dg_rank* rank, void* stream) {
  return status_of([&] {
    Rank& own = *required("rank", rank).rank();
    const Event done(own.driver(), own.device());
    Recorder recorder(own, rank->view(stream));
    recorder.expect_op("synchronize");
    recorder.record(done);
    own.synchronize(done);
  });
}

dg_status dg_rank_check_status(dg_rank* rank) {
  return status_of([&] { required("rank", rank).rank()->check_status(); });
}

dg_status dg_rank_barrier(dg_rank* rank) {
  return status_of([&] { required("rank", rank).rank()->barrier(); });
}

dg_status dg_rank_reset(dg_rank* rank) {
  return status_of([&] { required("rank", rank).rank()->reset(); });
}

dg_status dg_matrix_create(dg_rank* rank, int32_t dtype, int32_t rows, int32_t columns,
                           const void* values, dg_matrix* matrix) {
  return status_of([&] {
    required("matrix", matrix) = {};
    Rank& own = *required("rank", rank).rank();
    if (rows < 1 || columns < 1 || std::int64_t{rows} * columns > std::int64_t{1} << 40) {
      fail(ErrorCode::InvalidInput, "a matrix cannot have shape [", rows, ", ", columns, "]");
    }
    const DType type = as_dtype("the matrix", dtype);
    const Buffer buffer = own.allocate(size_of(type) * rows * columns);
    if (values != nullptr)
      own.upload(buffer, {static_cast<const std::byte*>(values), buffer.size()});
    rank->created[buffer.data()] = buffer;
    *matrix = view_of({buffer, type, rows, columns, columns});
  });
}

dg_status dg_matrix_read(dg_rank* rank, const dg_matrix* matrix, void* values, size_t bytes) {
  return status_of([&] {
    const Matrix from = as_matrix("matrix", required("matrix", matrix));
    const std::size_t element = size_of(from.dtype);
    const std::size_t row_bytes = element * from.columns;
    if (bytes < row_bytes * from.rows) {
      fail(ErrorCode::InvalidInput, "values has ", bytes, " bytes, but the matrix has ",
           row_bytes * from.rows);
    }
    std::byte* to = &required("values", static_cast<std::byte*>(values));
    std::vector<std::byte> strided(from.buffer.size());
    required("rank", rank).rank()->download(strided, from.buffer);
    for (std::size_t row = 0; std::cmp_less(row, from.rows); ++row) {
      std::memcpy(to + row * row_bytes, &strided[row * from.stride * element], row_bytes);
    }
  });
}

dg_status dg_matrix_destroy(dg_rank* rank, const dg_matrix* matrix) {
  return status_of([&] {
    const void* data = required("matrix", matrix).data;
    if (required("rank", rank).created.erase(data) == 0 && data != nullptr) {
      fail(ErrorCode::Misuse, "matrix is not from this rank's dg_matrix_create, or is destroyed");
    }
  });
}
