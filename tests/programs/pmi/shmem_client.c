// Each OpenSHMEM process puts its number, counted from 1, into the first, which prints
// "ok ranks=N sum=N".
#include <shmem.h>
#include <stdio.h>

int main(void) {
    shmem_init();
    int* numbers = shmem_calloc(shmem_n_pes(), sizeof(int));
    shmem_barrier_all();  // Open MPI clears the memory after its own barrier.
    shmem_int_p(&numbers[shmem_my_pe()], shmem_my_pe() + 1, 0);
    shmem_barrier_all();
    int sum = 0;
    for (int i = 0; i < shmem_n_pes(); ++i) sum += numbers[i];
    if (shmem_my_pe() == 0) printf("ok ranks=%d sum=%d\n", shmem_n_pes(), sum);
    fflush(stdout);
    shmem_free(numbers);
    shmem_finalize();
    return 0;
}
