// matmul works on square tiles of this side, so n must be a multiple of it.
#define TILE 16
