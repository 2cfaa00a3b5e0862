// What a process that opens PSM2, OPX or libberth says to its step's berth-keeper, and hears back.
//
// Each keeper listens on a sequenced-packet socket named JOB.STEP.PID in the folder that
// BERTH_CLAIM_FOLDER names, where PID is the step's slurmstepd. A packet is a list of words, each
// ended by a NUL. A request's words are NAME=VALUE: the fields below, and those of the process's
// variables that bear on the HFI. An answer's words start with one of the marks below.
//
// A process keeps its connection for as long as it lives. A keeper hangs up on one that is not of
// its step. Either side passes over words that it does not know, so releases can be mixed.
#pragma once

#define BERTH_CLAIM_FOLDER "BERTH_CLAIM_FOLDER"

// The folder of Berth's libfabric provider, in a step that is under --berth-fabric.
#define BERTH_FABRIC_FOLDER "BERTH_FABRIC_FOLDER"

// The library that libberth loads in place of libpsm2, in an answer to BERTH_CALL_LIBRARY.
#define BERTH_CLAIM_HOOK "BERTH_CLAIM_HOOK"

// What the process is about to do.
#define BERTH_FIELD_CALL "call"
#define BERTH_CALL_INIT "init"        // psm2_init(), or fi_fabric()
#define BERTH_CALL_OPEN "open"        // psm2_ep_open(), or fi_endpoint()
#define BERTH_CALL_CLOSE "close"      // An endpoint has closed, or did not open. It has no answer.
#define BERTH_CALL_LIBRARY "library"  // berth_init(), or the provider opens its endpoint.

// What the witness of --berth-fabric sees rank 0 of an MPI program do. It sends the variables that
// choose an MPI's transport. A program that loads its MPI by itself is seen only as it exits.
#define BERTH_CALL_MPI_START "mpi-start"
#define BERTH_CALL_MPI_EXIT "mpi-exit"
#define BERTH_CALL_MPI_UNUSED "mpi-unused"  // It exits, and never called MPI_Init.

// With those, how the names of that MPI's own variables begin, such as "OMPI_MCA_", and the device
// of an MPICH that was built without libfabric.
#define BERTH_FIELD_PREFIX "prefix"
#define BERTH_FIELD_DEVICE "device"

// What opens the HFI, if it is not libpsm2.
#define BERTH_FIELD_LIBRARY "library"
#define BERTH_LIBRARY_OPX "opx"

// It is 0 if that library cannot share contexts.
#define BERTH_FIELD_SHARES "shares"

// The address of the mpiexec whose Hydra proxy started the process.
#define BERTH_FIELD_CONTROL_PORT "control_port"

// Who calls the library, if it is not the program or its MPI.
#define BERTH_FIELD_CALLER "caller"
#define BERTH_CALLER_LIBFABRIC "libfabric"
#define BERTH_CALLER_OFI_BTL "ofi-btl"
// Berth's libfabric provider, with BERTH_CALL_LIBRARY. The answer has a job key that is common to
// the launch. A process may repeat the call, and gets the same answer and no more of the devices.
#define BERTH_CALLER_BERTH_FABRIC "berth-fabric"

// It is 1 if neither an MPI nor libberth makes the call, so that Berth knows nothing of the
// program.
#define BERTH_FIELD_UNKNOWN "unknown"

// A hash of the key that the endpoint is opened with, in decimal.
#define BERTH_FIELD_KEY "key"

// Requests take about 1 KiB. A variable that would pass the limit is left out.
enum { kClaimPacketBytes = 16384 };

enum {
    kClaimSet = '+',    // NAME=VALUE
    kClaimUnset = '-',  // NAME
    kClaimSay = '>',    // A line for stderr.
    kClaimWait = '~',   // Another packet follows, within this many seconds.
    kClaimFail = '!',   // The call is to fail, and the process to go on.
    kClaimExit = 'X',   // The process is to exit with this code.
    kClaimAbort = 'A',  // It is first to have Hydra end its launch, with this code.
    kClaimGoOn = '.',   // It keeps a packet from being empty.
};
