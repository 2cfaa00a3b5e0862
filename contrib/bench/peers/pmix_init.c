// Connects to a PMIx server, which makes it take in the description of its whole step, and leaves.
#include <pmix.h>

int main(void) {
    pmix_proc_t self;
    return PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS || PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
