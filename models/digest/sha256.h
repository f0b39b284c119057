// The digest that identifies a bundle, and that chains the decision log.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace understory {

// Of the pieces end to end, in hexadecimal.
std::string Sha256(const std::vector<std::string_view>& pieces);

}  // namespace understory
