// What the actions of pmix_client share. main.c says how it is used.
#pragma once

#include <pmix_tool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxWords = 4, kMaxProcs = 64, kResultBytes = 4096 };

// Each table ends with an entry that has no name.
struct action {
    const char* name;
    pmix_status_t (*run)(char** words);
};
extern const struct action exchange_actions[], job_actions[], process_actions[];

extern pmix_proc_t self;
extern uint32_t world;
// Once this is set, gets, queries and signals are about that step and not the client's own.
extern pmix_nspace_t other_step;
extern char result[kResultBytes];

#define RESULT(...) snprintf(result + strlen(result), sizeof result - strlen(result), __VA_ARGS__)

long number(const char* word);
const char* subject(void);
pmix_proc_t proc_of(const char* nspace, pmix_rank_t rank);
size_t read_ranks(char* list, pmix_proc_t* procs);
pmix_info_t info_of(const char* key, const void* value, pmix_data_type_t type);
pmix_status_t get_value(pmix_proc_t proc, const char* key, pmix_value_t** value);

// Adds the value to the result.
void show(const pmix_value_t* value);
