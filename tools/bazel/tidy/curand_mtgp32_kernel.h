// Clang's CUDA mode includes this header of cuRAND's, which is neither installed nor used.
