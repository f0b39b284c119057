// Errors as HTTP replies.
#pragma once

#include "server/http/listener.h"

namespace understory::http {

// Its body has the row and the column, if the status does.
Reply ErrorReply(const absl::Status& status, bool as_mlflow);

// For an error that HTTP has a closer status for than its code's, such as 415.
absl::Status WithHttpStatus(int code, absl::Status status);

}  // namespace understory::http
