"""The report that LSF leaves in a job's output file."""


def report(verdict="Exited with exit code 3.", job="5", script="job.sh", subject="Exited", output="follows:"):
    rule = "-" * 60
    return (
        f"Sender: LSF System <lsfadmin@a>\nSubject: Job {job}: <by-a> in cluster <c> {subject}\n\n"
        f"Your job looked like:\n\n{rule}\n# LSBATCH: User input\n{script}\n{rule}\n\n{verdict}\n\n"
        f"Resource usage summary:\n\n    Max Memory :   1.5 GB\n    Run time :   -\n\nThe output (if any) {output}\n\n"
    )
