// `run.html#12` opens at step 12.
function selectFromAddress() {
  const wanted = /^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : Infinity;
  select(steps[lastAtMost(steps, wanted, (step) => step.n)]);
}

showSummary();
watchers.push(showDetail);
showPlots();
showDiagram();
showTimeline();
selectFromAddress();
addEventListener("hashchange", selectFromAddress);
