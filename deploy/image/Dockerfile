# `deploy/up` fills `root` with this host's programs and their libraries, so the build needs no registry.
FROM scratch
COPY root/ /
ENV PATH=/bin
CMD ["orchd", "--help"]
