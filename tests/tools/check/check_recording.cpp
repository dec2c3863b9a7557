// Reads recorded driver calls, and prints what `draftgraph check` finds in them, as JSON Lines.
#include <iostream>
#include <nlohmann/json.hpp>

#include "check/checker.hpp"
#include "check/recording.hpp"

namespace {

void print(const draftgraph::rules::Report& report) {
  nlohmann::json sites = nlohmann::json::array();
  for (const auto& [role, site] : report.finding.places) {
    if (site != nullptr) sites.push_back({{"role", role}, {"call", site->call}});
  }
  std::cout << nlohmann::json{{"rule", report.finding.rule},
                              {"message", report.finding.message},
                              {"sites", sites}}
            << '\n';
}

}  // namespace

int main() try {
  using namespace draftgraph;
  std::map<std::string, rules::CallSite> sites;
  const auto site_of = [&](const check::DriverCall& call) {
    auto& [name, site] = *sites.try_emplace(call.name).first;
    site.call = name;
    return &site;
  };
  check::Checker checker(site_of, print);
  for (std::string line; std::getline(std::cin, line);) checker.take(check::from_line(line));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
