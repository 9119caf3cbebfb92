"""Small traces in each format."""

import json

HEADER = "job_id,num_gpu,submit_time,duration\n"
PLAIN = HEADER + "a,2,0,10.5\nb,1,3,4\n"
SACCT = """\
JobID|JobName|Submit|Start|Elapsed|Timelimit|State|AllocTRES
7|"x|2027-01-05T10:00:10|2027-01-05T10:00:11|1-00:00:05|2-00:00:00|COMPLETED|cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=4G
7.batch|batch|2027-01-05T10:00:11|2027-01-05T10:00:11|1-00:00:05||COMPLETED|cpu=8,mem=4G
8_1|y|2027-01-05T10:00:00|2027-01-05T10:00:20|01:30|UNLIMITED|PREEMPTED|cpu=1,gres/gpu=1,mem=512M
8_1|y|2027-01-05T10:02:00|2027-01-05T10:03:00|00:00:30|UNLIMITED|FAILED|cpu=1,gres/gpu=1,mem=512M
9|z|2027-01-05T10:00:30|None|00:00:00|01:00:00|CANCELLED by 1|
10|z|2027-01-05T10:00:40|2027-01-05T10:00:40|00:00:09|01:00:00|TIMEOUT|cpu=4,mem=1G
"""


def swf(job, submit, duration, size, asked=-1, status=1):
    return f"{job} {submit} -1 {duration} {size} -1 -1 {asked} 60 -1 {status} -1 -1 -1 -1 -1 -1 -1\n"


def batsim(*jobs, **profiles):
    rows = ",\n".join(json.dumps({"subtime": 0, "res": 1, "profile": "p", **job}) for job in jobs)
    return f'{{"nb_res": 4,\n"jobs": [\n{rows}],\n"profiles": {json.dumps({"p": {"delay": 5}, **profiles})}}}'
