dnl SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only

dnl CUDASHM_OPTIONAL(name, NAME, pkg-config module, header, declaration, purpose)
dnl Finds the header of a library that is loaded at run time, never linked.
dnl Sets NAME_CPPFLAGS, HAVE_NAME, CUDASHM_HAVE_NAME and name_summary.
AC_DEFUN([CUDASHM_OPTIONAL], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [$6 @<:@default: if found@:>@])],
	[], [with_$1=check])

have_$1=0 $1_summary="no (disabled)"
AS_IF([test "$with_$1" != no], [
	$2_CPPFLAGS=$($PKG_CONFIG --cflags $3 2>/dev/null)
	cudashm_cppflags=$CPPFLAGS
	CPPFLAGS="$CPPFLAGS $$2_CPPFLAGS"
	AC_CHECK_DECL([$5], [have_$1=1 $1_summary=yes],
		[$1_summary="no ($4 is missing, or too old to have $5)"],
		[[#include <$4>]])
	CPPFLAGS=$cudashm_cppflags
	AS_IF([test $have_$1 = 0 && test "$with_$1" != check],
		[AC_MSG_ERROR([$1 was requested: $$1_summary])])
])

AC_DEFINE_UNQUOTED([CUDASHM_HAVE_$2], [$have_$1], [1 to $6, else 0.])
AM_CONDITIONAL([HAVE_$2], [test $have_$1 = 1])
AC_SUBST([$2_CPPFLAGS])
])

AC_DEFUN([CUDASHM_NETWORK], [
CUDASHM_OPTIONAL([verbs], [VERBS], [libibverbs], [infiniband/verbs.h],
	[ibv_reg_dmabuf_mr], [reach other nodes by RDMA])
CUDASHM_OPTIONAL([hwloc], [HWLOC], [hwloc], [hwloc.h],
	[hwloc_topology_set_io_types_filter], [choose the nearest NIC])
])
