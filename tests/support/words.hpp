// The smallest of ops, which run on every backend and are opaque to the library, as a user's are.
#pragma once

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/testing.hpp"
#include "support/matrices.hpp"

namespace draftgraph::test {

inline Buffer word(Rank& rank, int value) { return rank.allocate_copy(std::vector{value}); }
inline int value_of(Rank& rank, const Buffer& buffer) {
  return download_all<int>(rank, buffer).front();
}

inline Launch copy_word(Rank& rank, const std::string& name, const Buffer& to, const Buffer& from) {
  Launch launch{.name = name, .variant = name};
  const int* source = launch.reads<int>(from);
  int* target = launch.writes<int>(to);
  launch.gpu.enqueue = [driver = rank.driver().get(), target, source](StreamView stream) {
    driver->copy(stream, target, source, sizeof(int));
  };
  launch.cpu = {Compute{[=] { *target = *source; }}};
  return launch;
}

inline Step copying(const std::string& name, const Buffer& to, const Buffer& from) {
  return [=](Recorder& recorder) { recorder.launch(copy_word(recorder.rank(), name, to, from)); };
}

// A callable that throws an Error with this code, and with all of these in its message.
template <typename... Texts>
auto fails_saying(ErrorCode code, const Texts&... texts) {
  return testing::Throws<Error>(testing::AllOf(
      testing::Property(&Error::code, code),
      testing::Property(&Error::what, testing::AllOf(testing::HasSubstr(texts)..., testing::_))));
}

// A callable that throws Timeout or PeerFailure, and blames this rank in its message too.
inline auto blames(int rank) {
  return testing::Throws<Error>(testing::AllOf(
      testing::Property(&Error::code, testing::AnyOf(ErrorCode::Timeout, ErrorCode::PeerFailure)),
      testing::Property(&Error::culprit, testing::Optional(rank)),
      testing::Property(&Error::what, testing::HasSubstr(concat("rank ", rank)))));
}

// A failed match would call it again to explain itself, which a collective call cannot bear.
template <typename Call>
auto once(const Call& call) {
  std::exception_ptr thrown;
  try {
    call();
  } catch (...) {
    thrown = std::current_exception();
  }
  return [thrown] {
    if (thrown) std::rethrow_exception(thrown);
  };
}

}  // namespace draftgraph::test
