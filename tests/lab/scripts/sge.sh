#!/bin/bash
# Real Grid Engine on the test hosts: sge_qmaster on the front end, sge_execd on each node. See README.md.
#   sge.sh up     4 slots, 8 GB and 2 GPUs a node; 2 licences of solver
#   sge.sh down   stops Grid Engine, forgets its jobs and leaves the hosts up
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"
DIR=/run/lab/sge
ROOT=/etc/lab/sge # the lab's own /etc is what all its hosts share

# change SHOW STORE KEY=VALUE...: take the text that `qconf SHOW` prints, and give it to `qconf STORE` with these values.
change() {
    local kv file=$DIR/global # qconf -Mconf takes the file's name for that of the configuration
    # shellcheck disable=SC2086
    SGE_SINGLE_LINE=1 qconf $1 >$file
    for kv in "${@:3}"; do sed -i "s|^${kv%%=*} .*|${kv%%=*} ${kv#*=}|" $file; done
    qconf "$2" $file
}

make_cell() {
    local common=$ROOT/default/common
    install -d -o sgeadmin $common $DIR/{spooldb,qmaster/job_scripts,qmaster}
    cp -a /var/lib/gridengine/{bin,lib,util,utilbin} $ROOT
    printf '%s\n' SGE_ROOT=$ROOT SGE_CELL=default "SGE_ARCH=$($ROOT/util/arch)" >/etc/default/gridengine
    sed "s,/var/spool/gridengine,$DIR," /usr/share/gridengine/default-bootstrap >$common/bootstrap
    echo front | install -o sgeadmin -m 644 /dev/stdin $common/act_qmaster
    clean runuser -u sgeadmin -- /usr/share/gridengine/scripts/init_cluster $ROOT default $DIR/spooldb sgeadmin
}

add_pe() { # add_pe NAME ALLOCATION_RULE
    printf '%s\n' "pe_name $1" 'slots 9999' {,x}'user_lists NONE' {start,stop}'_proc_args NONE' "allocation_rule $2" \
        'control_slaves TRUE' 'job_is_first_task TRUE' 'urgency_slots min' 'accounting_summary FALSE' \
        'qsort_args NONE' >$DIR/pe
    qconf -Ap $DIR/pe
}

configure() {
    local n
    # Short timers, so that fault tests take seconds.
    change -sconf -Mconf mailer=/bin/true load_report_time=00:00:05 max_unheard=00:00:20 max_aj_tasks=1000 \
        'reporting_params=accounting=true reporting=false flush_time=00:00:01'
    change -ssconf -Msconf schedule_interval=0:0:1 flush_submit_sec=1 flush_finish_sec=1 job_load_adjustments=NONE
    # A GPU and memory count for each slot, and a licence for each job.
    { qconf -sc | grep -v '^h_vmem ' && printf '%s\n' 'h_vmem h_vmem MEMORY <= YES YES 2G 0' 'gpu gpu INT <= YES YES 0 0' \
        'solver solver INT <= YES JOB 0 0' 'exclusive excl BOOL EXCL YES YES 0 1000'; } >$DIR/complexes
    qconf -Mc $DIR/complexes
    qconf -mattr exechost complex_values solver=2 global
    qconf -as "front,$(nodes | paste -sd,)"
    qconf -ah "$(nodes | paste -sd,)"
    for n in $(nodes); do
        printf '%s\n' "hostname $n" 'complex_values slots=4,h_vmem=8G,gpu=2,exclusive=true' \
            {load_scaling,{,x}user_lists,{,x}projects,usage_scaling,report_variables}' NONE' >$DIR/host
        qconf -Ae $DIR/host
    done
    printf '%s\n' 'name lab' 'oticket 0' 'fshare 0' {,x}'acl NONE' >$DIR/project
    qconf -Aprj $DIR/project
    add_pe smp '$pe_slots'
    add_pe mpi '$fill_up'
    add_pe mpi2 2
    # The shell stays csh, as Grid Engine has it. The hosts all report the load of this one machine.
    change -sq -Aq qname=main "hostlist=$(nodes | paste -sd' ')" slots=4 'pe_list=smp mpi mpi2' \
        load_thresholds=NONE h_rt=01:00:00 notify=00:00:03
    cat >/etc/lab/sge-node <<'END'
if [ "$1" = start ]; then
    install -d -o sgeadmin /var/spool/gridengine/execd
    sge_execd
else
    pid=$(cat /var/spool/gridengine/execd/*/execd.pid 2>/dev/null)
    for p in $pid; do kill $p; timeout 30 tail -s 0.1 --pid $p -f /dev/null; done
    rm -rf /var/spool/gridengine
fi
END
}

all_known() { [ "$(qselect | wc -l)" = "$(cat "$STATE/count")" ] && ! qselect -qs u; }

start() {
    [ ! -e $DIR/ready ] || return 0
    stop
    import_users sgeadmin
    mkdir $DIR && cd /
    make_cell >/var/log/sge-setup.log
    clean sge_qmaster
    wait_for 60 qconf -sh
    configure >>/var/log/sge-setup.log 2>&1
    ln -s ../sge-node /etc/lab/rc.d/sge # also run by "hosts.sh boot"
    each_node sh /etc/lab/rc.d/sge start
    wait_for 60 all_known
    touch $DIR/ready
}

no_jobs() { [ -z "$(qstat -u '*')" ]; }

stop() {
    [ -d $DIR ] || return 0
    if [ -e $DIR/ready ]; then (qdel -f -u '*' >/dev/null; wait_for 20 no_jobs) || true; fi
    rm -f /etc/lab/rc.d/sge
    if [ -e /etc/lab/sge-node ]; then each_node sh /etc/lab/sge-node stop || true; fi
    # Asked politely, it takes 10 s to save what is about to be removed.
    if [ -s $DIR/qmaster/qmaster.pid ]; then kill -KILL "$(cat $DIR/qmaster/qmaster.pid)" || true; fi
    rm -rf $DIR $ROOT
}

case "$*" in
up)
    need gridengine-master gridengine-exec gridengine-client
    if inside; then
        "$HERE/hosts.sh" up
        start
    else
        is_up || "$HERE/hosts.sh" up
        front "$HERE/sge.sh" up
    fi
    ;;
down) if inside; then stop; elif is_up; then front "$HERE/sge.sh" down; fi ;;
*) sed -n '2,4s/^# //p' "$0" >&2; exit 2 ;;
esac
