#!/usr/bin/env bash
# Start a one-node Slurm on 127.0.0.1, and run a simulated study of four sites through it. Needs root, on Debian.
# Usage: workflows/slurm/check.sh [SUBJECTS [PER_JOB]]
set -euo pipefail
here=$(realpath "$(dirname "$0")")
command -v slurmctld >/dev/null ||
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq slurmctld slurmd slurm-client munge >/dev/null
work=$(mktemp -d)
chmod 755 "$work"
trap 'kill $(cat "$work"/*.pid) 2>/dev/null; sleep 1; rm -rf "$work"' EXIT
cd "$work"

export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=26817
SlurmdPort=26818
AuthInfo=socket=$work/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
END
mkdir state spool
mungekey --create --keyfile munge.key
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file "$work/munged.pid" \
    --log-file "$work/munged.log" --seed-file "$work/munged.seed"
slurmctld
slurmd
timeout 60 sh -c 'until sinfo --noheader --states idle | grep -q idle; do sleep 1; done'

count=${1:-8}
python -c "
from pathlib import Path
from bidsbayes.analyses.demo import write_demo_study
write_demo_study(Path('study'), n_subjects=$count, n_runs=1, voxel_size=12, n_sites=4)"
SECONDS=0
CPUS=1 PER_JOB=${2:-4} BIDSBAYES=${BIDSBAYES:-bidsbayes} "$here/submit.sh" study out --contrast 'faces=face - house' \
    -- --contrast faces --group-formula '~ diagnosis' --site-column site
while squeue --noheader | grep -q .; do sleep 1; done
cat out/logs/*_group.log
test "$(tail -n +2 out/group/*/*_subjects.tsv | wc -l)" = "$count"
test -s out/group.html
echo "$count subjects took $SECONDS s."

timeout 600 bidsbayes study plugged participant --participant-label 01 --contrast 'faces=face - house' \
    --use-plugin "$here/plugin.yml"
zcmp {out,plugged}/sub-01/func/*Sym_contrast-faces_stat-ppm_statmap.nii.gz

timeout 600 bidsbayes study out group --name plugged --contrast faces --group-formula '~ diagnosis' --site-column site \
    --use-plugin "$here/plugin.yml"
zcmp {out,out/analyses/plugged}/group/*/*_contrast-mean_stat-ppm_statmap.nii.gz
