version: v2
lint:
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_FIELD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # A streaming call carries the same messages as its unary twin.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
  ignore_only:
    # These names are the Open Inference Protocol's.
    ENUM_VALUE_PREFIX: [inference]
    ENUM_ZERO_VALUE_SUFFIX: [inference]
    PACKAGE_VERSION_SUFFIX: [inference]
breaking:
  use:
    - FILE
  ignore_only:
    # The release had none here. Go's callers had to name one with a flag, which still outranks it.
    FILE_SAME_GO_PACKAGE: [inference]
