#pragma once

#include <optional>
#include <string>

#include "diagnose/account.h"
#include "guard/guard.h"

namespace lowtide {

/// Why a job whose last attempt was rescued should not be started again. Nothing if it should.
std::optional<std::string> reason_not_to_restart(const Account& account, int most_restarts);

/// `bounds` less what the account's last attempt has used of them.
Bounds bounds_after(Bounds bounds, const Account& account);

}  // namespace lowtide
