#!/bin/sh
# A one-node SLURM with two dummy GPUs and no accounting, which keeps its files in the directory $1.
# It must be the first process of new network, mount, host-name and process namespaces: when its input closes, it ends,
# and takes the daemons and their jobs with it.
set -eu
[ $$ = 1 ]
cd "$1"
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # With 127.0.0.1 alone, getaddrinfo finds no address.

mkdir etc state spool
mount --bind etc /etc/slurm # The executor drops SLURM_CONF.
mount -t tmpfs -o mode=755 none /run
mknod gpu0 c 1 3
mknod gpu1 c 1 5
echo "Name=gpu File=$PWD/gpu[0-1]" > etc/gres.conf
cat > etc/slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MessageTimeout=60
MinJobAge=3600
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES
END

(umask 077 && head -c 128 /dev/urandom > /run/munge.key)
munged --force --key-file /run/munge.key --socket /run/munge.socket \
    --pid-file /run/munge.pid --seed-file /run/munge.seed --log-file "$PWD/munge.log"
slurmctld
slurmd
for _ in $(seq 300); do
    if [ "$(sinfo --noheader --format %T)" = idle ]; then
        echo ready
        exec cat
    fi
    sleep 0.2
done
