# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash disable=SC2034,SC2154 # shares scripts/bench's variables
#
# The contenders, and how each is started. A job is "API NAME RANKS".

# As many as the raw program can fork.
host_crowd=4
gpu_crowd=8

pair_jobs() {
	if [[ $suite == host ]]; then
		printf 'libfabric %s 2\n' {cudashm,shm,sm2}{,+hmem}
		! have_gpu || echo "libfabric cudashm+cuda 2"
		printf 'floor %s 2\n' line ring cma
		printf 'mpi %s 2\n' cudashm sm ucx
	else
		printf 'libfabric %s 2\n' cudashm shm sm2
		echo "floor copy 2"
		printf 'mpi %s 2\n' cudashm smcuda ucx
	fi
}

crowd_jobs() {
	if [[ $suite == host ]]; then
		printf "libfabric %s $host_crowd\n" cudashm shm sm2
		printf "mpi %s $host_crowd\n" cudashm sm ucx
	else
		printf "%s $gpu_crowd\n" {mpi,halo}\ {cudashm,smcuda,ucx}
	fi
}

# Prints the measurements that the job should make, as CASE:BYTES.
measurements() {
	local wanted=.

	if [[ $api == halo ]]; then
		# The size is that of a face.
		! listed halo "$cases" || echo halo:32768
		return
	fi
	case $name in
	*+hmem) wanted='^(pingpong|stream):(8|4096|1048576)$|^(read|fetch-add):' ;;
	*+cuda) wanted='^(pingpong|pingpong-registered|stream):(8|4096)$' ;;
	esac
	"$programs/fabric" -l "${suite_options[@]}" -n "$ranks" -c "$cases" |
		grep -E "$wanted" || true
}

# Prints the job's fields in the CSV: interface, contender and role.
identity() {
	local label=$name role=peer

	case $api:$name in
	floor:*) role=floor ;;
	*:cudashm) role=ours ;;
	*:cudashm+*) role=variant ;;
	libfabric:*) label+=" $fabric_version" ;;
	esac
	echo "${api/halo/mpi},$label,$role"
}

# Adds the MPI's environment and launcher to `command`.
add_launcher() {
	local mca=(coll ^ucc mpi_yield_when_idle 0) i

	command+=(
		LD_LIBRARY_PATH="$mpi/lib:$LD_LIBRARY_PATH" PATH="$mpi/bin:$PATH"
		{OPAL,PRTE,PMIX}_PREFIX="$mpi" UCX_MODULE_DIR="$mpi/lib/ucx"
		FI_PROVIDER=cudashm FI_CUDASHM_INTERFACE=lo
	)
	case $name in
	cudashm) mca+=(pml cm mtl ofi osc ^ucx btl self) ;;
	sm | smcuda) mca+=(pml ob1 osc ^ucx btl "self,$name") ;;
	ucx)
		mca+=(pml ucx btl self pml_ucx_tls any pml_ucx_devices any)
		command+=("UCX_TLS=self,sm${suite_options:+,cuda_copy,cuda_ipc}")
		;;
	esac
	[[ $suite == host ]] || mca+=(opal_cuda_support 1)

	# The programs pin themselves, in the same way as the raw one.
	command+=(
		"${isolate[@]}" "$mpi/bin/mpirun" --allow-run-as-root
		--oversubscribe --bind-to none -n "$ranks"
	)
	for ((i = 0; i < ${#mca[@]}; i += 2)); do
		command+=(--mca "${mca[@]:i:2}")
	done
}

# Gives the halo example's result the form that the other programs print.
run_halo() {
	local steps=20

	[[ $suite != gpu-mps ]] || steps=100
	echo "# halo:32768"
	"$@" "$programs/halo" -e 64 -s "$steps" | sed -n \
		's/.* \([0-9.]*\) us per step, 0 wrong.*/halo,32768,\1\n# done/p'
}

# start_job LIST
start_job() {
	local command=(
		timeout --foreground --kill-after=3 "$((60 + ms))"
		taskset -c "$cpus" env
	)
	local arguments=("${suite_options[@]}" -t "$ms" -c "$1")

	case $name in
	*+hmem) arguments+=(-H) ;;
	*+cuda) arguments+=(-H -C) ;;
	esac
	case $api in
	floor) "${command[@]}" "$programs/floor" -p "$name" "${arguments[@]}" ;;
	libfabric)
		"${command[@]}" LD_LIBRARY_PATH="$fabric_path" \
			FI_CUDASHM_INTERFACE=lo \
			FI_PROVIDER="${name%+*}" "$programs/fabric" \
			-p "${name%+*}" -n "$ranks" "${arguments[@]}"
		;;
	mpi) add_launcher && "${command[@]}" "$programs/mpi" "${arguments[@]}" ;;
	halo) add_launcher && run_halo "${command[@]}" ;;
	esac
}
