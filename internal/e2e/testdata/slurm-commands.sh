# Prints the same with Slurm's own commands as with those in the sandbox. Ids, times and nodes are left out.
t() { echo "\$ $*"; "$@" 2>&1; echo "[$?]"; }
ids() { sed -E "s/ *\b$1([^0-9]|$)/ ID\1/g"; }
export SBATCH_TIMELIMIT=5
mkdir work && cd work

t sbatch --nope
t sbatch -t
t sbatch --wai --wrap true | cut -d';' -f1
t sbatch -t x --wrap true
t sbatch --mem 1Q --wrap true
t sbatch -c 0 --wrap true
t sbatch -a x --wrap true
t sbatch -p nope --wrap true
t sbatch -A nope --wrap true
t sbatch --wrap true x
t sbatch missing
t sbatch </dev/null
echo true | t sbatch
printf '#!/bin/sh\r\ntrue\r\n' | t sbatch
printf '#!/bin/sh\n#SBATCH stray\n' | t sbatch
t sbatch --test-only --wrap true | sed -E 's/Job .* using/using/; s/nodes n./nodes/'
t squeue -j 9999999
t squeue -j abc
t scancel
t scancel abc
t scontrol show job 9999999
t sacct -j 9999999
t sacct -o nope
t srun
t sbatch --version
t sinfo -o '%P %.5a|%10l %c'
t sinfo -h -p short -O partition,cpus:.6,time
t sacctmgr -n -s list user "$USER" format=account%20

cat >held <<'END'
#!/bin/sh
#SBATCH -J "a b" --comment=first # --comment=second
  # a comment between
#SBATCH --array 1-9:2%2 -Hc2 --mem=1G --time 9
true
#SBATCH --nope
END
held=$(sbatch --parsable --comment 'the last' held)
{
	t squeue -j "$held"
	t squeue -r -j "$held" -o '%.18i|%8T|%j|%k|%C|%m|%l|%.3P'
	t squeue -h -j "${held}_3,${held}_4" -O jobarrayid:0,name:.6,state:9x,reason
	t squeue -h -n 'a b' -t running
	t scancel "${held}_[3-5]"
	sleep 1
	t squeue -h --me -n 'a b' -t PD -o %i
	t scontrol show job "$held" | grep -E 'JobName|Comment|Command|WorkDir|StdIn|TimeLimit' | sed "s|$PWD||" | head -6 | sed -E 's/^JobId=[0-9]+//'
	t scancel -n 'a b'
	t squeue -h -j "$held"
} | ids "$held"

cat >job <<'END'
#!/bin/bash -u
#SBATCH -N 1 -n 2 --mem-per-cpu 500 -o out-%x-%3a-%%.txt -e err-%a.txt -i input
read -r line
echo "$line [$1] [$2] $GIVEN $KEPT ${PWD##*/} $(umask) $(exported)"
echo "$SLURM_JOB_NAME $SLURM_NTASKS $SLURM_MEM_PER_CPU $SLURM_ARRAY_TASK_COUNT $SLURM_JOB_PARTITION ${SLURM_SUBMIT_DIR##*/}"
srun -l sh -c 'echo $SLURM_PROCID $SLURM_NTASKS $SLURM_STEP_ID' </dev/null | sort
srun -n1 -o step-%t-%s.txt echo "$SLURM_ARRAY_TASK_ID" </dev/null
srun -n3 true 2>&1 | grep -o 'More processors.*'
echo said >&2
exit $((SLURM_ARRAY_TASK_ID - 1))
END
mkdir below && echo fed >below/input
exported() { echo function; }
export -f exported
(umask 027 && KEPT=kept t sbatch -W -a 1,4%1 -D below --export=ALL,GIVEN=given job 'one word' --two >said)
job=$(awk '/^Submitted/ {print $4}' said)
ids "$job" <said
(cd below && tail -n 9 ./*.txt)
for _ in $(seq 60); do [ "$(sacct -nXj "$job" -s CD,F -S now-1day -E now | wc -l)" = 2 ] && break; sleep 1; done
{
	t sacct -X -j "$job" -o jobid%20,JobName,partition,account,alloccpus,state%-12,exitcode
	t sacct -nP -j "${job}_4.batch" -o JobID,State,ExitCode
	t sacct -Xp -j "${job}_1" -o ReqMem,Timelimit --units=G
} | ids "$job"

KEPT=kept t sbatch -QW --export=NONE -o none.txt --wrap 'echo "${KEPT-unset}"' && cat none.txt
t sbatch -QW -o /nope/out --wrap true
echo piped | srun -Q -t 5 sh -c 'cat; exit 3' 2>/dev/null
echo "[$?]"
