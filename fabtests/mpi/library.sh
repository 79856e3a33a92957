#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#
# Runs the programs in library/ under the MPI library, and checks that the
# provider did the work. The GPU is simulated, unless an argument is "real". Run
# it from the build directory.
#
# Usage: scripts/run fabtests/mpi/library.sh openmpi4|openmpi5|mpich [real] [CASE...]
set -euo pipefail
# shellcheck source=fabtests/mpi/common.sh
. "$(dirname "$0")/common.sh"

mpi=${1:-}
use_mpi "$mpi"
shift
sources=$root/fabtests/mpi/library
# MPICH's own shared memory then carries messages, as it does by default.
unset MPIR_CVAR_NOLOCAL

cuda_flags=()
if [[ -e sim/libcuda.so.1 ]]; then
	cuda_flags=(-DWITH_CUDA -I"$(cuda_home)/include" sim/libcuda.so.1)
fi
if [[ ${1:-} == real ]]; then
	shift
else
	prepend LD_LIBRARY_PATH "$PWD/sim"
fi
export CUDASIM_MACHINE=$$

# Prints how many operations the last job made on the paths whose names match.
operations() {
	awk -v pattern="$1" '
	/cudashm\[/ {
		for (i = 1; i <= NF; i++)
			if (split($i, path, "[=/]") == 3 && path[1] ~ pattern)
				sum += path[2]
	}
	END { print sum + 0 }' "$log"
}

# run_served RANKS COMMAND...
# Each rank prints how many of its collectives the provider must have served.
run_served() {
	local expected found

	mpi_run "$@" || return
	expected=$(awk '/^served: / { sum += $2 } END { print sum }' "$log")
	found=$(operations '^coll_')
	echo -n "$found collectives of at least $expected, $(operations '^pack$') packs"
	((found >= expected))
}

# run_on_gpus MODE RANKS ARGUMENT...
run_on_gpus() {
	if ((!${#cuda_flags[@]})); then
		run_served "$2" "$scratch/library" "${@:3}"
		return
	fi
	run_served "$2" gpus/with-gpus "$1" "$scratch/library" "${@:3}" &&
		(($(operations '^pack$') && $(operations '^coll_gpu$')))
}

# Six faces are packed at once, and unpacked at once.
run_faces() {
	local launches

	run_served 2 "$scratch/library" single faces || return
	launches=$(awk -F 'kernel_launches=' '/ pack=[1-9]/ { sum += $2 }
		END { print sum + 0 }' "$log")
	echo -n " in $launches launches"
	((launches && 6 * launches <= $(operations '^pack$')))
}

# One rank cannot open an endpoint, so none may use the provider. With no case to
# run, the program makes one collective.
run_without_one() {
	local program=("$scratch/library" single none)

	OMPI_MCA_pml=ob1 OMPI_MCA_btl=^ofi mpi_run 1 "${program[@]}" : \
		-n 1 env FI_PROVIDER=tcp "${program[@]}" &&
		grep -o 'rank 1: .*left to the MPI' "$log" &&
		((!$(operations '^coll_')))
}

# The last rank has a host name of its own, and no rank has a CUDA driver. So the
# provider serves only the communicators that stay on one of the two nodes.
run_without_gpus() {
	local program=("$scratch/host" single communicators)

	build_library_test "$scratch/host"
	LD_LIBRARY_PATH=${LD_LIBRARY_PATH/"$PWD/sim:"/}
	mpi_run 1 "${program[@]}" : -n 1 unshare --uts \
		sh -c 'hostname other && exec "$@"' - "${program[@]}" || return
	echo -n "$(operations '^coll_') collectives"
	# Each rank has three such communicators, with two collectives each.
	# Rank 1 has a barrier on three more.
	(($(operations '^coll_') == 2 * 3 * 2 + 3))
}

# run_fortran NAME [COMPILER_ARGUMENT...]
run_fortran() {
	local modules libraries=()

	modules=$(dirname "$(find "$mpi_prefix/" -name mpi_f08.mod -print -quit)")
	mapfile -t libraries < <(find "$mpi_prefix/" -name 'libmpifort.so.12' \
		-o -name 'libmpi_*f*.so.40' -o -name 'libmpi_usempi_*.so.40')
	if gfortran -I"$modules" -o "$scratch/$1" "${@:2}" "$sources/fortran.F90" \
		"${libraries[@]}" "${mpi_flags[@]}" 2>"$log"; then
		run_served 2 "$scratch/$1"
	else
		grep -q "created by a different version of GNU Fortran" "$log" &&
			echo "skipped, as this gfortran cannot read the MPI's modules"
	fi
}

build_library_test "$scratch/library" "${cuda_flags[@]}"
if (($#)); then
	check "$*" run_served 3 "$scratch/library" multiple "$@"
	exit "$failed"
fi
check_aside "one GPU" run_on_gpus shared 3 single
check_aside "threads, a GPU each" run_on_gpus peers 2 multiple \
	threads window-threads reductions
if have gfortran; then
	check_aside mpi_f08 run_fortran f08 -DF08
	check_aside mpif.h run_fortran mpif -w -fallow-argument-mismatch
fi
if [[ $mpi == openmpi5 ]]; then
	check_aside "communicators of four" run_served 4 "$scratch/library" single communicators
	check_aside "a rank without cudashm" run_without_one
elif [[ $mpi == mpich ]] && ((${#cuda_flags[@]})); then
	check_aside faces run_faces
fi
if [[ $mpi == mpich && ${isolate[*]} && $(/sbin/ldconfig -p) != *libcuda.so.1* ]]; then
	check_aside "two nodes without GPUs" run_without_gpus
fi
await_checks
if [[ ${CUDASHM_TEST_FULL:-} == 1 ]]; then
	check "a GPU each" run_on_gpus peers 4 single
	check "hidden GPUs" run_on_gpus hidden 2 single
	check "isolated GPUs" run_served 2 gpus/with-gpus isolated "$scratch/library" single
fi
((!failed))
