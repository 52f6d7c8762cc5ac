#include <doctest/doctest.h>

#include "base/token_bucket.h"

namespace lowtide {

TEST_CASE("a token bucket limits spending, and idling saves no more than the burst") {
  TokenBucket bucket(1, 10);
  double spent = 0;
  for (; bucket.allows(1, 1000); ++spent) bucket.spend(1, 1000);
  CHECK(spent == 10);
  CHECK_FALSE(bucket.allows(50, 1049));
  CHECK(bucket.allows(50, 1050));
}

}  // namespace lowtide
