"""Connects the plan to Snakemake. No other file reads `workflow`.

The plan validates the config and the data, and gives each job a key: a digest of its params, its code and the keys of
its inputs. The key is the last wildcard of every output, and the functions here look a job up by it. The rules without
wildcards have one job each, and pass their name instead. See docs/reruns.md.
"""

from functools import cache, partial

from snakemake.settings.enums import RerunTrigger

from foldstack.cache.digests import KEY_PATTERN
from foldstack.execution.controller import Controller, exit_on_user_error
from foldstack.execution.run_state import get_run_directory, load_run_state
from foldstack.gpu_support import validate_gpus
from foldstack.workflow.resources import ResourceAllocator, detect_resource_limits
from foldstack.workflow.schedule import Invocation, Schedule, create_schedule, is_valid_input_path

MAX_LOCAL_JOBS = 2  # How many `localrule` jobs run at once beside a cluster's controller.

with exit_on_user_error():
    if workflow.is_main_process:
        controller = Controller(workflow.config_settings.configfiles, workflow.config_settings.config or {})
        plan = controller.plan
    else:
        # A cluster job parses the Snakefile again. It does what was planned, whatever has been edited since.
        run_state = load_run_state()
        plan = run_state.plan

STORE = str(plan.store.root)
FIT = "model={model}/fold={fold}/seed={seed}/{key}"
BATCH = "model={model}/batch={batch}/{key}"


wildcard_constraints:
    key=KEY_PATTERN,
    **dict.fromkeys("asset batch feature fold model name seed shard table translation".split(), "[^/]+"),


@cache
def get_schedule():
    """The targets and the executor are known only after parsing, so this first runs while the DAG is built."""
    if not workflow.is_main_process:
        return Schedule(plan, ResourceAllocator(plan.jobs.values(), run_state.limits))
    requested = {name: resource.value for name, resource in workflow.global_resources.items()}
    limits = detect_resource_limits(requested, plan.jobs_per_gpu, is_cluster=not workflow.local_exec)
    if limits.is_cluster:
        workflow.register_resource("local_jobs", MAX_LOCAL_JOBS)
    else:
        workflow.register_resource("_cores", min(limits.cpu_count, requested["_nodes"] or limits.cpu_count))
        workflow.register_resource("_nodes", None)  # Otherwise --jobs lifts the limit on cores.
        workflow.register_resource("mem_mb", limits.memory_mb)
        workflow.register_resource("gpu", limits.gpu_job_count)
        workflow.register_resource("gpu_slots", limits.gpu_count * limits.slots_per_gpu)

    dag, resources = workflow.dag_settings, workflow.resource_settings
    targets = dag.targets or {"ensemble"}
    invocation = Invocation(
        targets=targets,
        forced=() if workflow.touch else {*dag.forcerun, *(targets if dag.forcetargets else ())},
        forces_all=dag.forceall and not workflow.touch,
        executes_jobs=workflow.executor_plugin is not None,
        compares_inputs=RerunTrigger.INPUT in dag.rerun_triggers,
        selects_jobs=bool(dag.until or dag.omit_from or dag.allowed_rules or dag.batch),
        customized_rules={*resources.overwrite_threads, *resources.overwrite_resources},
    )
    schedule = create_schedule(plan, invocation, limits)
    if schedule.uses_local_gpu:
        with exit_on_user_error():
            validate_gpus()
    schedule.backdate_stale_outputs()
    return schedule


def set_default_target(rule):
    """The `default_target` directive has no effect in an included file."""
    workflow.default_target = rule


def start_run():
    with exit_on_user_error():
        controller.start_run(get_schedule())
    # Cluster jobs read the plan. Given the config files too, they would fail on one that is being edited.
    workflow.config_settings.configfiles = []


def get_key(wildcards, rule=None):
    return wildcards.get("key") or plan.get_job(rule).key


# Inputs and outputs


def flag_inputs(inputs):
    return [item.path if item.is_updated else ancient(item.path) for item in inputs]


def get_input(*kinds, rule=None):
    """Return an input function for the entries of `kinds` that a job reads. A job's output has its script's kind."""
    return lambda wildcards: flag_inputs(get_schedule().list_inputs(get_key(wildcards, rule), kinds))


def get_batch_input(wildcards):
    """Return the output of the batch that trains this fit, if there is one."""
    return flag_inputs(get_schedule().list_batch_inputs(wildcards.key))


def get_plan_input(wildcards, rule=None):
    """Return the directory with the run's plan. For a stale job it is not ancient, and so reruns that job."""
    path = str(get_run_directory(plan.store))
    return path if get_key(wildcards, rule) in get_schedule().stale_keys else ancient(path)


def list_data_files():
    paths = plan.get_job("ingest").params["request"]["file_digests"]
    return [ancient(path) for path in paths if is_valid_input_path(path)]


def list_data_outputs(kind):
    return [directory(path) for path in plan.list_ingest_outputs(kind)]


def get_outputs(*rule_names):
    """Return an input function for the outputs of all jobs of `rule_names`."""
    keys = [key for key, job in plan.jobs.items() if job.rule in rule_names]

    def list_paths(wildcards):
        get_schedule()  # Registers the resource limits, even if the DAG has no other job.
        return [ancient(plan.paths[key]) for key in keys]

    return list_paths


# Params and resources


def get_param(name, rule=None):
    """Return a param function for the argument `name` of a job's script, with paths in place of references."""
    return lambda wildcards, input: get_schedule().resolve_param(get_key(wildcards, rule), name, input)


def get_resource_job(wildcards, rulename):
    return get_schedule().get_resource_job(get_key(wildcards, rulename))


def get_thread_count(wildcards, rulename):
    return get_schedule().allocator.get_thread_count(get_resource_job(wildcards, rulename))


def estimate_memory_mb(wildcards, rulename, attempt):
    allocator = get_schedule().allocator
    if attempt > 1 and workflow.is_main_process and allocator.limits.is_cluster:
        if controller.has_failed_permanently(get_key(wildcards, rulename)):
            return -1  # Snakemake retries every failure. sbatch rejects this request, so nothing is queued.
    return allocator.estimate_memory_mb(get_resource_job(wildcards, rulename), attempt)


def estimate_runtime_minutes(wildcards, rulename, attempt):
    minutes = get_schedule().allocator.estimate_runtime_minutes(get_resource_job(wildcards, rulename), attempt)
    return minutes * get_schedule().count_fits(get_key(wildcards, rulename))


def get_gpu_count(wildcards, rulename):
    return 1 if get_schedule().allocator.uses_gpu(get_resource_job(wildcards, rulename)) else None


def get_gpu_slot_count(wildcards, rulename):
    return get_schedule().allocator.get_gpu_slot_count(get_resource_job(wildcards, rulename))


def get_batch_priority(wildcards):
    """Start the largest batches first, which shortens the time for which cores are idle at the end."""
    return 1 - 1 / get_schedule().count_fits(wildcards.key)
