// Reading words, and showing values.
#include "client.h"

long number(const char* word) {
    return word == NULL ? 0 : strtol(word, NULL, 10);
}

const char* subject(void) {
    return *other_step ? other_step : self.nspace;
}

pmix_proc_t proc_of(const char* nspace, pmix_rank_t rank) {
    pmix_proc_t proc;
    PMIX_LOAD_PROCID(&proc, nspace, rank);
    return proc;
}

size_t read_ranks(char* list, pmix_proc_t* procs) {
    if (list == NULL || strcmp(list, "all") == 0) {
        procs[0] = proc_of(subject(), PMIX_RANK_WILDCARD);
        return 1;
    }
    size_t count = 0;
    for (char* word; (word = strsep(&list, ",")) != NULL;)
        procs[count++] = proc_of(subject(), number(word));
    return count;
}

pmix_info_t info_of(const char* key, const void* value, pmix_data_type_t type) {
    pmix_info_t info = {0};
    PMIx_Info_load(&info, key, value, type);
    return info;
}

void show(const pmix_value_t* value) {
    const pmix_data_array_t* array = value->data.darray;
    switch (value->type) {
        case PMIX_STRING:
            RESULT("%s", value->data.string == NULL ? "" : value->data.string);
            return;
        case PMIX_BYTE_OBJECT:
            RESULT("%.*s", (int)value->data.bo.size, value->data.bo.bytes);
            return;
        case PMIX_BOOL:
            RESULT("%d", value->data.flag);
            return;
        case PMIX_UINT16:
            RESULT("%u", value->data.uint16);
            return;
        case PMIX_PROC_RANK:
        case PMIX_UINT32:
            RESULT("%u", value->data.uint32);
            return;
        case PMIX_SIZE:
            RESULT("%zu", value->data.size);
            return;
        case PMIX_PROC:
            RESULT("%s:%u", value->data.proc->nspace, value->data.proc->rank);
            return;
        case PMIX_DATA_ARRAY:
            break;
        default:
            RESULT("type %d", value->type);
            return;
    }
    for (size_t i = 0; i < array->size; ++i) {
        RESULT("%s", i == 0 ? "" : " ");
        if (array->type == PMIX_PROC) RESULT("%u", ((pmix_proc_t*)array->array)[i].rank);
        if (array->type == PMIX_ENDPOINT) RESULT("%s", ((pmix_endpoint_t*)array->array)[i].osname);
        if (array->type == PMIX_DEVICE_DIST)
            RESULT("%s", ((pmix_device_distance_t*)array->array)[i].osname);
        if (array->type == PMIX_PROC_INFO) {
            const pmix_proc_info_t* task = (pmix_proc_info_t*)array->array + i;
            RESULT("%u,%s,%d,%s", task->proc.rank, task->hostname, task->pid,
                   task->state < PMIX_PROC_STATE_UNTERMINATED ? basename(task->executable_name)
                                                              : "ended");
        }
        if (array->type == PMIX_INFO) {
            RESULT("%s=", ((pmix_info_t*)array->array)[i].key);
            show(&((pmix_info_t*)array->array)[i].value);
        }
    }
}

pmix_status_t get_value(pmix_proc_t proc, const char* key, pmix_value_t** value) {
    return PMIx_Get(&proc, key, NULL, 0, value);
}
