"""Nothing here is written in Java."""

JDK_BUILD_TEMPLATE = ""
