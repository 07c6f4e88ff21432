# Runs a GoogleTest executable as one rank. Beside this script it leaves a folder with its report and its status.
case $LD_PRELOAD in *vgpreload*)
  echo "valgrind would check only a script of shardwatch's; name it in the lane's command, after the launcher" >&2
  exit 2
esac
rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$RANK}}
folder=${0%/*}/ranks/$rank.$$
mkdir -p "$folder" || exit
"$@" --gtest_output="json:$folder/report.json"
status=$?
echo $status >"$folder/status"
exit $status
