// A hidden tab's own timers may fire only once a minute. A worker's keep their pace.
setInterval(() => postMessage(null), 700);
