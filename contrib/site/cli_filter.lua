-- Makes Slurm queue jobs on HFI contexts, for Berth's gres= key. It does in sbatch, salloc and srun
-- what job_submit.lua does in the controller. A site needs only one of the two.
--
-- Install as cli_filter.lua beside slurm.conf, with CliFilterPlugins=lua. If the site has one
-- already, call add_context_gres() from its slurm_cli_pre_submit().

local GRES = "hfi"

-- A node's CPUs and usable contexts, by partition. Where nodes differ, give the one with the fewest
-- contexts for each CPU. A partition with no HFIs has 0. `default` serves a job that names none.
local NODES = {
    default = {cpus = 16, contexts = 16},
}

-- Slurm shows an option that was not given as 0, as -2 or as its "no value".
local function count(text)
    local value = tonumber(string.match(text or "", "^%d+"))
    return value and value > 0 and value < 0xfffffffe and value or nil
end

local function share(options, node, het_offset)
    if options["exclusive"] == "exclusive" then
        return node.contexts
    end
    local each_task = count(options["cpus-per-task"]) or 1
    local tasks = count(options["ntasks"]) or 1
    local tasks_per_node = count(options["ntasks-per-node"])
    local most_on_a_node = tasks_per_node or math.max(1, math.floor(node.cpus / each_task))
    local nodes = math.max(count(options["nodes"]) or 1, math.ceil(tasks / most_on_a_node))
    -- Slurm fills a node before it starts on the next.
    local cpus = each_task * (tasks_per_node or math.max(1, tasks - (nodes - 1)))
    local contexts = math.floor(math.min(cpus, node.cpus) * node.contexts / node.cpus)
    return math.max(contexts, (nodes > 1 or het_offset > 0) and math.min(1, node.contexts) or 0)
end

local function add_context_gres(options, het_offset)
    -- A step takes its contexts from the job's quota.
    if options["type"] == "srun" and (os.getenv("SLURM_JOB_ID") or count(options["jobid"])) then
        return
    end
    local request = {}
    for entry in string.gmatch(options["gres"] or "", "[^,]+") do
        entry = string.gsub(entry, "^gres[:/]", "")
        if string.match(entry, "^[^:=]+") == GRES then
            return
        elseif entry ~= "none" then
            table.insert(request, entry)
        end
    end
    local berth = (options["spank"] or {})["berth"] or {}
    local quota = string.match(berth["hfi-quota"] or os.getenv("SLURM_BERTH_HFI_QUOTA") or "", "^%d+$")
    local node = NODES[string.match(options["partition"] or "", "^[^,]+")] or NODES.default
    local contexts = tonumber(quota) or share(options, node, het_offset)
    if contexts > 0 then
        table.insert(request, string.format("%s:%d", GRES, contexts))
        options["gres"] = table.concat(request, ",")
    end
end

function slurm_cli_setup_defaults(options, early)
    return slurm.SUCCESS
end

function slurm_cli_pre_submit(options, het_offset)
    add_context_gres(options, het_offset)
    return slurm.SUCCESS
end

function slurm_cli_post_submit(het_offset, job, step)
    return slurm.SUCCESS
end
