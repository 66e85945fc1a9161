#include <gtest/gtest.h>

extern "C" int launch(bool is_correct);

TEST(my_counts, before) { EXPECT_EQ(launch(true), 0); }

TEST(my_counts, with_a_race) {
  EXPECT_EQ(launch(false), 0);
}

TEST(my_counts, after) { EXPECT_EQ(launch(true), 0); }
