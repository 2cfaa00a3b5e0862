// The libpsm2 that the program would have loaded, had the hook not been first on its path.
#pragma once

// Loads it, and points each function that the hook does not define at its own. Null if there is
// none.
void* load_real_psm2(void);
