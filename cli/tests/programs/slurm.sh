#!/bin/sh
# Runs a command in a private one-node Slurm cluster, whose files go in the current folder.
# Its daemons see only loopback, and end with the command.
set -eu
if [ $$ != 1 ]; then
    exec unshare --net --pid --fork --kill-child --mount-proc sh "$0" "$@"
fi
ip link set lo up
# Name lookup declines IPv4 on a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
export SLURM_CONF="$PWD/slurm.conf" PATH="$PATH:/usr/sbin"
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
MpiDefault=none
StateSaveLocation=$PWD
SlurmdSpoolDir=$PWD
TmpFS=$PWD
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
SlurmdParameters=config_overrides
NodeName=localhost CPUs=8
PartitionName=all Nodes=localhost Default=YES
END
slurmctld -D > slurmctld.log 2>&1 &
slurmd -D -N localhost > slurmd.log 2>&1 &
for _ in $(seq 200); do
    if [ "$(sinfo --noheader --format=%T 2> /dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 0.1
done
cat slurmctld.log slurmd.log >&2
exit 1
