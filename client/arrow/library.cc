// The one symbol by which the program finds this library. See LoadArrow.
#include "client/arrow/arrays.h"

extern "C" const understory::ArrowLibrary kUnderstoryArrow = {understory::OpenInput,
                                                              understory::CreateOutput};
