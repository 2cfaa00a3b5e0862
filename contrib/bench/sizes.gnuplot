# gnuplot -c sizes.gnuplot DATA FILE.svg. DATA has ranks, then Berth's time and Slurm's in ms.
set terminal svg size 640,380 font "sans,13" background "white"
set output ARG2
set title "srun, PMIx put, fence and get from all (4 ranks a node, on one machine)"
set xlabel "ranks"
set ylabel "wall time (ms)"
set logscale x 4
set logscale y 10
set grid
set key top left
plot ARG1 using 1:3 with linespoints linewidth 2 pointtype 5 title "--mpi=pmix", \
     ARG1 using 1:2 with linespoints linewidth 2 pointtype 7 title "--berth-pmi"
