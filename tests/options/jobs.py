from wdsbuild.pipeline import job


def resolve(inputs, out, options):
    """A job whose options are resolved, without a look at its inputs."""
    parsed = job.parse_call(inputs, out, options)
    job.resolve(parsed)
    return parsed
