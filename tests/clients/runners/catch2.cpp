#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>

extern "C" int launch(bool is_correct);

TEST_CASE("before") { REQUIRE(launch(true) == 0); }

TEST_CASE("counts, with a race", "[gpu]") {
  SECTION("once") { REQUIRE(launch(false) == 0); }
}
