"""Apart from the platform, whose module cannot be imported until vLLM has chosen one."""


def find_platform():
    return "cpu_platform.Platform"
