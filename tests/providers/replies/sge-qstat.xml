<?xml version='1.0'?>
<job_info  xmlns:xsd="http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas/qstat/qstat.xsd">
  <queue_info>
    <Queue-List>
      <name>main@node2</name>
      <qtype>BIP</qtype>
      <slots_used>2</slots_used>
      <slots_resv>0</slots_resv>
      <slots_total>4</slots_total>
      <load_avg>7.95215</load_avg>
      <arch>lx-amd64</arch>
      <job_list state="running">
        <JB_job_number>1</JB_job_number>
        <JAT_prio>0.75000</JAT_prio>
        <JB_name>commands-0</JB_name>
        <JB_owner>bob</JB_owner>
        <state>r</state>
        <JAT_start_time>2026-12-31T00:02:53</JAT_start_time>
        <master>MASTER</master>
        <slots>1</slots>
        <full_job_name>commands-0</full_job_name>
        <requested_pe name="mpi2">4</requested_pe>
        <granted_pe name="mpi2">4</granted_pe>
        <hard_request name="h_rt" resource_contribution="0.000000">600</hard_request>
        <hard_request name="gpu" resource_contribution="0.000000">0.5</hard_request>
        <hard_request name="solver" resource_contribution="0.000000">2</hard_request>
        <def_hard_request name="h_vmem">2G</def_hard_request>
        <binding>NONE</binding>
      </job_list>
      <job_list state="running">
        <JB_job_number>1</JB_job_number>
        <JAT_prio>0.75000</JAT_prio>
        <JB_name>commands-0</JB_name>
        <JB_owner>bob</JB_owner>
        <state>r</state>
        <JAT_start_time>2026-12-31T00:02:53</JAT_start_time>
        <master>SLAVE</master>
        <slots>1</slots>
        <full_job_name>commands-0</full_job_name>
        <requested_pe name="mpi2">4</requested_pe>
        <granted_pe name="mpi2">4</granted_pe>
        <hard_request name="h_rt" resource_contribution="0.000000">600</hard_request>
        <hard_request name="gpu" resource_contribution="0.000000">0.5</hard_request>
        <hard_request name="solver" resource_contribution="0.000000">2</hard_request>
        <def_hard_request name="h_vmem">2G</def_hard_request>
        <binding>NONE</binding>
      </job_list>
    </Queue-List>
    <Queue-List>
      <name>main@node3</name>
      <qtype>BIP</qtype>
      <slots_used>2</slots_used>
      <slots_resv>0</slots_resv>
      <slots_total>4</slots_total>
      <load_avg>7.95215</load_avg>
      <arch>lx-amd64</arch>
      <job_list state="running">
        <JB_job_number>1</JB_job_number>
        <JAT_prio>0.75000</JAT_prio>
        <JB_name>commands-0</JB_name>
        <JB_owner>bob</JB_owner>
        <state>r</state>
        <JAT_start_time>2026-12-31T00:02:53</JAT_start_time>
        <master>SLAVE</master>
        <slots>1</slots>
        <full_job_name>commands-0</full_job_name>
        <requested_pe name="mpi2">4</requested_pe>
        <granted_pe name="mpi2">4</granted_pe>
        <hard_request name="h_rt" resource_contribution="0.000000">600</hard_request>
        <hard_request name="gpu" resource_contribution="0.000000">0.5</hard_request>
        <hard_request name="solver" resource_contribution="0.000000">2</hard_request>
        <def_hard_request name="h_vmem">2G</def_hard_request>
        <binding>NONE</binding>
      </job_list>
      <job_list state="running">
        <JB_job_number>1</JB_job_number>
        <JAT_prio>0.75000</JAT_prio>
        <JB_name>commands-0</JB_name>
        <JB_owner>bob</JB_owner>
        <state>r</state>
        <JAT_start_time>2026-12-31T00:02:53</JAT_start_time>
        <master>SLAVE</master>
        <slots>1</slots>
        <full_job_name>commands-0</full_job_name>
        <requested_pe name="mpi2">4</requested_pe>
        <granted_pe name="mpi2">4</granted_pe>
        <hard_request name="h_rt" resource_contribution="0.000000">600</hard_request>
        <hard_request name="gpu" resource_contribution="0.000000">0.5</hard_request>
        <hard_request name="solver" resource_contribution="0.000000">2</hard_request>
        <def_hard_request name="h_vmem">2G</def_hard_request>
        <binding>NONE</binding>
      </job_list>
    </Queue-List>
    <Queue-List>
      <name>main@node4</name>
      <qtype>BIP</qtype>
      <slots_used>1</slots_used>
      <slots_resv>0</slots_resv>
      <slots_total>4</slots_total>
      <load_avg>7.90039</load_avg>
      <arch>lx-amd64</arch>
      <job_list state="running">
        <JB_job_number>7</JB_job_number>
        <JAT_prio>0.25000</JAT_prio>
        <JB_name>commands-6</JB_name>
        <JB_owner>bob</JB_owner>
        <state>r</state>
        <JAT_start_time>2026-12-31T00:02:54</JAT_start_time>
        <master>MASTER</master>
        <slots>1</slots>
        <tasks>1</tasks>
        <full_job_name>commands-6</full_job_name>
        <def_hard_request name="h_vmem">2G</def_hard_request>
        <binding>NONE</binding>
      </job_list>
    </Queue-List>
  </queue_info>
  <job_info>
    <job_list state="pending">
      <JB_job_number>6</JB_job_number>
      <JAT_prio>0.25000</JAT_prio>
      <JB_name>commands-5</JB_name>
      <JB_owner>bob</JB_owner>
      <state>Eqw</state>
      <JB_submission_time>2026-12-31T00:02:54</JB_submission_time>
      <master></master>
      <slots>1</slots>
      <full_job_name>commands-5</full_job_name>
      <binding>NONE</binding>
    </job_list>
    <job_list state="pending">
      <JB_job_number>7</JB_job_number>
      <JAT_prio>0.00000</JAT_prio>
      <JB_name>commands-6</JB_name>
      <JB_owner>bob</JB_owner>
      <state>qw</state>
      <JB_submission_time>2026-12-31T00:02:54</JB_submission_time>
      <master></master>
      <slots>1</slots>
      <tasks>2,4,5</tasks>
      <full_job_name>commands-6</full_job_name>
      <binding>NONE</binding>
    </job_list>
    <job_list state="pending">
      <JB_job_number>8</JB_job_number>
      <JAT_prio>0.00000</JAT_prio>
      <JB_name>commands-7</JB_name>
      <JB_owner>bob</JB_owner>
      <state>hqw</state>
      <JB_submission_time>2026-12-31T00:02:54</JB_submission_time>
      <master></master>
      <slots>1</slots>
      <full_job_name>commands-7</full_job_name>
      <predecessor_jobs_req>1</predecessor_jobs_req>
      <predecessor_jobs_req>4</predecessor_jobs_req>
      <predecessor_jobs_req>7</predecessor_jobs_req>
      <predecessor_jobs>1</predecessor_jobs>
      <predecessor_jobs>7</predecessor_jobs>
      <binding>NONE</binding>
    </job_list>
  </job_info>
</job_info>
