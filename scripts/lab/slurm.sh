# shellcheck shell=bash
# As root: a Slurm cluster of two nodes on loopback, with its own munge and accounting. The tests never use a real cluster.

need_slurm() {
	is_root || return 1
	{ have slurmctld && have slurmd && have slurmdbd && have munged && have mariadbd; } ||
		from_distribution slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core mariadb-client-core || return
	local dir=$RUN/slurm port=${LAB_SLURM_PORT:-17100} host node && host=$(hostname -s)
	mkdir -p "$dir"/{state,spool,database}
	(umask 077 && head -c 128 /dev/urandom >"$dir/key")
	# A requeued job waits for cred_expire. OverMemoryKill enforces --mem without cgroups.
	cat >"$dir/slurm.conf" <<-EOF
		ClusterName=lab
		SlurmctldHost=$host(127.0.0.1)
		SlurmctldPort=$port
		SlurmUser=root
		AuthInfo=socket=$dir/munge.sock,cred_expire=10
		CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
		StateSaveLocation=$dir/state
		SlurmdSpoolDir=$dir/spool/%n
		SlurmctldPidFile=$dir/ctld.pid
		SlurmdPidFile=$dir/%n.pid
		ProctrackType=proctrack/linuxproc
		TaskPlugin=task/none
		SelectType=select/cons_tres
		SelectTypeParameters=CR_Core_Memory
		DefMemPerCPU=2000
		SlurmdParameters=config_overrides
		SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=2,bf_interval=2
		MaxArraySize=400
		ReturnToService=2
		PreemptType=preempt/partition_prio
		PreemptMode=REQUEUE
		AccountingStorageType=accounting_storage/slurmdbd
		AccountingStorageHost=127.0.0.1
		AccountingStoragePort=$((port + 3))
		AccountingStoragePass=$dir/munge.sock
		AccountingStorageEnforce=limits
		JobAcctGatherType=jobacct_gather/linux
		JobAcctGatherFrequency=task=2
		JobAcctGatherParams=OverMemoryKill
		NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((port + 1)) CPUs=2 RealMemory=4000
		NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((port + 2)) CPUs=2 RealMemory=4000
		PartitionName=debug Nodes=n1,n2 Default=YES MaxTime=INFINITE State=UP
		PartitionName=short Nodes=n1,n2 DefaultTime=1 MaxTime=60 State=UP
		PartitionName=urgent Nodes=n1,n2 PriorityTier=2 State=UP
	EOF
	export SLURM_CONF=$dir/slurm.conf
	start munge munged -F --force --key-file "$dir/key" --socket "$dir/munge.sock" --pid-file "$dir/munge.pid" --seed-file "$dir/seed"
	await munge -n -S "$dir/munge.sock" && start_accounting "$dir" $((port + 3)) || return
	start slurmctld slurmctld -D -f "$SLURM_CONF"
	for node in n1 n2; do start $node slurmd -D -f "$SLURM_CONF" -N $node; done
	await sh -c 'sinfo -h -p debug -t idle -o %D | grep -qx 2' && export LAB_SLURM=1
}

# start_accounting DIR PORT: the lab's user gets the account "lab", and "limited", which allows five jobs in the queue.
start_accounting() {
	local dir=$1 port=$2
	chown $LAB_USER "$dir/database"
	local database=(--no-defaults --user="$LAB_USER" --datadir="$dir/database" --innodb-flush-log-at-trx-commit=0 --innodb-log-file-size=8M)
	mariadb-install-db "${database[@]}" --force >"$RUN/mariadb-install.log" 2>&1 || return
	start mariadb mariadbd "${database[@]}" --socket="$dir/database/socket" --skip-networking --skip-grant-tables
	(umask 077 && cat >"$dir/slurmdbd.conf") <<-EOF
		AuthInfo=socket=$dir/munge.sock
		DbdHost=localhost
		DbdAddr=127.0.0.1
		DbdPort=$port
		CommunicationParameters=NoInAddrAny
		SlurmUser=root
		PidFile=$dir/dbd.pid
		StorageType=accounting_storage/mysql
		StorageHost=localhost
	EOF
	await test -S "$dir/database/socket" || return
	start slurmdbd env MYSQL_UNIX_PORT="$dir/database/socket" slurmdbd -D
	await sacctmgr -i add cluster lab || return
	{
		sacctmgr -i add account lab,limited
		sacctmgr -i add user $LAB_USER account=lab
		sacctmgr -i add user $LAB_USER account=limited MaxSubmitJobs=5
	} >/dev/null
}

# need_workflow_managers: real clients of the Slurm commands inside a sandbox.
need_workflow_managers() {
	{ have snakemake || from_distribution snakemake; } && from_conda submitit submitit
}
