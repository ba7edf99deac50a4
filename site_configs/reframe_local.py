"""ReFrame settings for the machine that ReFrame runs on.

reframe -C site_configs/reframe_local.py -c reframe_tests -r --performance-report
"""

site_configuration = {
    "systems": [
        {
            "name": "this-machine",
            "hostnames": [".*"],
            "partitions": [{"name": "gpu", "scheduler": "local", "launcher": "local", "environs": ["builtin"]}],
        }
    ],
}
