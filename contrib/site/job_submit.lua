-- Makes Slurm queue jobs on HFI contexts, for Berth's gres= key. Each job gets a GRES request for
-- its share of a node's contexts, or for its --hfi-quota, so no script has to change.
--
-- Install as job_submit.lua beside slurm.conf, with JobSubmitPlugins=lua. If the site has one
-- already, call add_context_gres() from its slurm_job_submit().

local GRES = "hfi"

-- A node's CPUs and usable contexts, by partition. Where nodes differ, give the one with the fewest
-- contexts for each CPU. A partition with no HFIs has 0.
local NODES = {
    default = {cpus = 16, contexts = 16},
}

-- Slurm writes a request as gres:NAME up to 23.02 and as gres/NAME from 23.11, and takes only its
-- own form. Lua is not told the release, so the running controller is asked, once, as this loads.
local function gres_prefix()
    local answer = assert(io.popen("/proc/$PPID/exe -V"))
    local year, month = string.match(answer:read("*a") or "", "(%d+)%.(%d+)")
    answer:close()
    if not year then
        slurm.log_error("job_submit.lua: slurmctld -V gave no release, so 23.11 or later is assumed")
        return "gres/"
    end
    return tonumber(year) * 100 + tonumber(month) < 2311 and "gres:" or "gres/"
end
local PREFIX = gres_prefix()

local function given(value, unset)
    return value ~= nil and value ~= unset and value > 0 and value or nil
end

local function names_gres(request)
    for entry in string.gmatch(request or "", "[^,]+") do
        if string.match(string.gsub(entry, "^gres[:/]", ""), "^[^:=]+") == GRES then
            return true
        end
    end
    return false
end

local function asked_quota(job)
    for _, variable in pairs(job.spank_job_env or {}) do
        local quota = string.match(variable, "^_SLURM_SPANK_OPTION_berth_hfi_quota=(%d+)$")
        if quota then
            return tonumber(quota)
        end
    end
    return tonumber(string.match(job.environment and job.environment.SLURM_BERTH_HFI_QUOTA or "", "^%d+$"))
end

local function share(job, node)
    if job.shared == 0 then
        return node.contexts
    end
    local each_task = given(job.cpus_per_task, slurm.NO_VAL16) or 1
    local all_cpus = (given(job.num_tasks, slurm.NO_VAL) or 1) * each_task
    local tasks_per_node = given(job.ntasks_per_node, slurm.NO_VAL16)
    local nodes = given(job.min_nodes, slurm.NO_VAL) or 1
    nodes = math.max(nodes, math.ceil(all_cpus / (tasks_per_node and tasks_per_node * each_task or node.cpus)))
    -- Slurm fills a node before it starts on the next.
    local cpus = each_task * (tasks_per_node or math.max(1, all_cpus / each_task - (nodes - 1)))
    local contexts = math.floor(math.min(cpus, node.cpus) * node.contexts / node.cpus)
    local several_nodes = nodes > 1 or (job.het_job_offset or slurm.NO_VAL) ~= slurm.NO_VAL
    return math.max(contexts, several_nodes and math.min(1, node.contexts) or 0)
end

local function add_context_gres(job, partitions)
    if names_gres(job.tres_per_node) then
        return
    end
    local partition = string.match(job.partition or "", "^[^,]+")
    for name, record in pairs(partitions) do
        if not partition and record.flag_default == 1 then
            partition = name
        end
    end
    local contexts = asked_quota(job) or share(job, NODES[partition] or NODES.default)
    if contexts > 0 then
        local others = job.tres_per_node and job.tres_per_node ~= "none" and job.tres_per_node .. "," or ""
        job.tres_per_node = string.format("%s%s%s:%d", others, PREFIX, GRES, contexts)
    end
end

function slurm_job_submit(job, partitions, uid)
    add_context_gres(job, partitions)
    return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
    return slurm.SUCCESS
end
