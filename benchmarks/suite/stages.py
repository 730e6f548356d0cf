"""Many small funcs, each with a slot of its own."""


def numbered_stages(count):
    stages = {"__name__": __name__}
    for number in range(count):
        source = f"def stage_{number}(pipeline): pipeline.work_of_stage()"
        exec(compile(source, __file__, "exec"), stages)
    return [stages[f"stage_{number}"] for number in range(count)]
