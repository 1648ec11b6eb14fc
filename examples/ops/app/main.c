#include <acme/ops.h>
#include <stdio.h>

int main(void) {
    float numbers[] = {1, 2, 3};
    int status = acme_scale('f', numbers, 3, 2);
    printf("%g %g %g\n", numbers[0], numbers[1], numbers[2]);
    return status;
}
