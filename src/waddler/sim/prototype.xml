<!--
  The 737 g prototype Microduck in primitives. Tree, inertials, joints and sites: Pollen Robotics, microduck_rl (Apache-2.0).
  The servos are added when the model is loaded (model.py).

  Contact bits: 1 a tread on the floor; 2 leg against leg; 4 the rest of the body against itself and
  the legs; 8 the rest of the body on the floor. Tasks that stay upright drop bits 4 and 8.
-->
<mujoco model="microduck">
  <compiler angle="radian"/>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.35 0.35 0.35" specular="0 0 0"/>
  </visual>
  <default>
    <geom type="box"/>
    <site group="3"/>
    <default class="visual"><geom contype="0" conaffinity="0"/></default>
    <default class="shell"><geom contype="12" conaffinity="12"/></default>
    <default class="shin"><geom contype="14" conaffinity="14"/></default>
    <default class="holder"><geom contype="2" conaffinity="2"/></default>
    <default class="sole"><geom type="mesh" mesh="tread_100" contype="1" conaffinity="1" priority="1" group="3"/></default>
    <!-- The sole's side, which touches the floor only when the foot is tilted far. -->
    <default class="sole_side"><geom type="mesh" mesh="tread_110" contype="0" conaffinity="8" group="3"/></default>
    <default class="rim"><geom type="capsule" size="0.008" contype="6" conaffinity="6" group="3"/></default>
  </default>
  <asset>
    <!--
      The real tread is an oval flat of 40 x 29 mm that rounds out to 48 x 36 mm at 2 mm up. It rolls and
      twists on its rim as no box or capsule does, so it is a superellipsoid, in several sizes to vary.
    -->
    <mesh name="tread_80" builtin="supersphere" params="16 0.7 0.28" scale="0.0192 0.01408 0.004"/>
    <mesh name="tread_90" builtin="supersphere" params="16 0.7 0.28" scale="0.0216 0.01584 0.004"/>
    <mesh name="tread_100" builtin="supersphere" params="16 0.7 0.28" scale="0.024 0.0176 0.004"/>
    <mesh name="tread_110" builtin="supersphere" params="16 0.7 0.28" scale="0.0264 0.01936 0.004"/>
    <mesh name="tread_120" builtin="supersphere" params="16 0.7 0.28" scale="0.0288 0.02112 0.004"/>
    <texture type="skybox" builtin="gradient" rgb1="0.62 0.78 0.92" rgb2="0.96 0.97 0.98" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.42 0.55 0.62" rgb2="0.5 0.63 0.69" width="128" height="128"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="10 10"/>
    <material name="shell" rgba="0.85 0.85 0.84 1"/>
    <material name="orange" rgba="1 0.4 0.12 1"/>
    <material name="yellow" rgba="0.96 0.69 0.14 1"/>
    <material name="bracket" rgba="0.67 0.64 0.6 1"/>
    <material name="servo" rgba="0.29 0.29 0.29 1"/>
    <material name="dark" rgba="0.13 0.15 0.13 1"/>
  </asset>
  <worldbody>
    <light type="directional" dir="-0.3 -0.2 -1" diffuse="0.4 0.4 0.4" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 0.1" contype="9" conaffinity="9" material="floor"/>
    <body name="trunk_base" pos="0 0 0.12" quat="1 0 0 0">
      <freejoint name="trunk_base_freejoint"/>
      <inertial mass="0.199224" pos="-0.0226332 -2.70828e-05 0.00280064" fullinertia="0.000123975 0.000145931 0.000115351 7.1651e-08 -2.06915e-05 1.32429e-07"/>
      <site name="imu" pos="-0.021 6.64098e-05 -0.0146984" quat="1 0 0 0"/>
      <geom class="holder" size="0.0065 0.021 0.039" pos="-0.0245 0 -0.00152" material="bracket"/>
      <geom class="shell" size="0.0101 0.0184 0.0353" pos="-0.03587 0 -0.00385" quat="0.99996 0 0.00873 0" material="servo"/>
      <geom class="visual" size="0.017 0.01 0.013" pos="-0.0015 0.0175 0.0115" material="servo"/>
      <geom class="visual" size="0.017 0.01 0.013" pos="-0.0015 -0.0175 0.0115" material="servo"/>
      <geom class="visual" size="0.04045 0.0318 0.02085" pos="-0.00595 0 0.02107" material="shell"/>
      <body name="yaw2roll" pos="0.006 0.0175 -0.005" quat="0 -0.707107 -0.707107 0">
        <joint name="left_hip_yaw" range="-0.4363323 0.5235988"/>
        <inertial mass="0.0230406" pos="-8.8e-11 0.00099414 0.0168917" fullinertia="4.1964e-06 3.41752e-06 2.3265e-06 0 0 -5.0881e-08"/>
        <geom class="visual" size="0.0115 0.0129 0.01025" pos="0 -0.0016 0.00725" material="dark"/>
        <geom class="visual" size="0.01 0.013 0.017" pos="0 0 0.02" material="servo"/>
        <geom class="visual" size="0.0115 0.0015 0.02" pos="0 0.011 0.017" material="dark"/>
        <body name="hip_l" pos="0 0.0165 0.0125" quat="0.707107 -0.707107 0 0">
          <joint name="left_hip_roll" range="-0.3839724 0.3839724"/>
          <inertial mass="0.00618934" pos="0.014815 1.6179e-08 -0.00829992" fullinertia="8.60626e-07 1.15753e-06 6.51588e-07 1e-12 3.89882e-07 -1e-12"/>
          <geom class="shell" size="0.0125 0.0065 0.0033" pos="0.006 0 0.0028" material="bracket"/>
          <geom class="shell" size="0.0028 0.008 0.0125" pos="0.0193 0 -0.014" material="bracket"/>
          <body name="upper_leg_left" pos="0.025 0 -0.0185" quat="0.5 -0.5 0.5 -0.5">
            <joint name="left_hip_pitch" range="-1.5707963 1.5707963"/>
            <inertial mass="0.0482067" pos="0.006766 0.0228838 0.0134531" fullinertia="1.68753e-05 1.03691e-05 1.98269e-05 -4.41852e-06 2.27982e-07 3.89298e-07"/>
            <geom class="visual" size="0.01285 0.0305 0.014" pos="-0.00065 0.0183 0.014" material="shell"/>
            <geom class="visual" size="0.011 0.013 0.014" pos="0.0232 0.0358 0.014" material="shell"/>
            <geom class="visual" size="0.017 0.01 0.013" pos="0.0145 0.03578 0.0125" material="servo"/>
            <geom class="visual" size="0.01 0.017 0.013" pos="0 0.0075 0.0125" material="servo"/>
            <body name="leg" pos="0.022 0.0357771 -0.004" quat="0 0.707107 0.707107 0">
              <joint name="left_knee" range="-1.5707963 1.5707963"/>
              <inertial mass="0.0215844" pos="-1.52e-10 0.0318937 -0.00953505" fullinertia="5.25056e-06 2.15507e-06 4.33925e-06 -1e-12 0 7.65005e-07"/>
              <geom class="shin" size="0.0074 0.027 0.0022" pos="0 0.01868 0.0019" material="bracket"/>
              <geom class="visual" size="0.01 0.017 0.013" pos="0 0.0345 -0.0115" material="servo"/>
              <body name="ankle_left" pos="0 0.042 -0.026" quat="0 1 0 0">
                <joint name="left_ankle" range="-1.5707963 1.5707963"/>
                <inertial mass="0.0300246" pos="-0.00615742 -0.0137483 -0.0156585" fullinertia="5.91525e-06 1.11534e-05 7.74016e-06 -2.05354e-07 8.218e-08 5.6722e-08"/>
                <site name="left_foot" pos="0 -0.0238146 -0.0140852" quat="0 0 0.707107 0.707107"/>
                <geom class="rim" fromto="0.012016 -0.015912 -0.026643 -0.025984 -0.015912 -0.026643"/>
                <geom class="rim" fromto="0.012016 -0.013819 -0.002734 -0.025984 -0.013819 -0.002734"/>
                <geom name="left_sole" class="sole" pos="-0.006984 -0.019846 -0.014253" quat="0 0 -0.737289 -0.675578"/>
                <geom class="sole_side" pos="-0.006984 -0.015861 -0.014602" quat="0 0 -0.737289 -0.675578"/>
                <geom class="visual" size="0.022 0.0168 0.004" pos="-0.007 -0.0199 -0.01471" quat="0 0 -0.73728 -0.67559" material="yellow"/>
                <geom class="visual" size="0.026 0.002 0.0193" pos="-0.0068 -0.01468 -0.015" quat="0.99905 -0.04362 0 0" material="yellow"/>
                <geom class="visual" size="0.027 0.00335 0.02005" pos="-0.007 -0.00943 -0.01455" material="orange"/>
                <geom class="visual" size="0.01825 0.00765 0.01975" pos="-0.00355 0.00157 -0.01455" material="orange"/>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="neck" pos="0.026 0.0145 0.0324215" quat="0 0 0.707107 -0.707107">
        <joint name="neck_pitch" range="-1.5707963 1.0471976"/>
        <inertial mass="0.0368414" pos="0 -0.025 0.0141665" fullinertia="1.72925e-05 3.12694e-06 1.63707e-05 0 0 0"/>
        <geom class="visual" size="0.01 0.0055 0.001" pos="0 -0.025 0.027" material="bracket"/>
        <geom class="visual" size="0.01 0.017 0.013" pos="0 -0.0075 0.0145" material="servo"/>
        <geom class="visual" size="0.01 0.017 0.013" pos="0 -0.0425 0.0145" material="servo"/>
        <geom class="visual" size="0.01 0.0055 0.001" pos="0 -0.025 0.002" material="bracket"/>
        <body name="neck_pitch" pos="0 -0.05 0" quat="0 1 0 0">
          <joint name="head_pitch" range="-1.5707963 1.5707963"/>
          <inertial mass="0.00572" pos="-6.533e-09 0.0116641 -0.0145" fullinertia="1.09186e-06 9.66855e-07 5.12111e-07 0 0 0"/>
          <geom class="visual" size="0.009 0.01385 0.0175" pos="0 0.00484 -0.0145" material="servo"/>
          <body name="yaw_roll_motion" pos="0 0.0186931 -0.0145" quat="0 0 -0.707107 -0.707107">
            <joint name="head_yaw" range="-2.9670597 2.9670597"/>
            <inertial mass="0.0486" pos="-0.000166657 -0.00500964 0.0178065" fullinertia="6.97903e-06 8.10293e-06 9.57884e-06 3.21657e-07 -3.4797e-08 3.4295e-07"/>
            <geom class="visual" size="0.01795 0.017 0.01125" pos="5e-05 -0.0075 0.01675" material="dark"/>
            <body name="jaw_soft" pos="-0.0179 0 0.0145" quat="0.707107 0 -0.707107 0">
              <joint name="head_roll" range="-0.4363323 0.4363323"/>
              <inertial mass="0.188766" pos="0.00460523 0.00120047 -0.0324761" fullinertia="0.000320811 0.0002541 0.000149882 -6.32293e-07 6.57153e-06 4.18477e-06"/>
              <site name="mouth_tip" pos="-0.00809 0 -0.07774" quat="0.704015 0 0.710185 0"/>
              <geom class="shell" size="0.0131 0.0216 0.0369" pos="0.0246 0 -0.0469" quat="0.99905 0 -0.04362 0" material="shell"/>
              <geom class="shell" size="0.008 0.041 0.0359" pos="0.0121 0 -0.0455" quat="0.99889 0 -0.04711 0" material="shell"/>
              <geom class="shell" size="0.0076 0.041 0.0331" pos="-0.0081 0 -0.0405" quat="0.99989 0 0.01483 0" material="orange"/>
              <geom class="shell" type="capsule" size="0.024 0.03198" pos="0.00895 0.01165 -0.0213" quat="0.74312 0.01243 -0.06479 0.6659" material="shell"/>
              <geom class="shell" type="capsule" size="0.024 0.03198" pos="0.00895 -0.01165 -0.0213" quat="0.6659 -0.06479 0.01243 0.74312" material="shell"/>
              <geom class="shell" size="0.007 0.0157 0.0247" pos="-0.0076 0 0.0127" quat="0.9999 0 0.01396 0" material="orange"/>
              <geom class="shell" type="capsule" size="0.0072 0.04597" pos="-0.00975 0.0339 -0.02635" quat="0.74645 0.03929 -0.04436 0.6628" material="orange"/>
              <geom class="shell" type="capsule" size="0.0072 0.04597" pos="-0.00975 -0.0339 -0.02635" quat="0.6628 -0.04436 0.03929 0.74645" material="orange"/>
              <geom class="visual" type="cylinder" size="0.015 0.005" pos="0.0155 -9e-05 -0.0798" quat="0 0.70711 0.70711 0" material="yellow"/>
              <geom class="visual" type="cylinder" size="0.0085 0.005" pos="0.0155 -9e-05 -0.0803" quat="0 0.70711 0.70711 0" material="dark"/>
            </body>
          </body>
        </body>
      </body>
      <body name="bearing_roll" pos="0.006 -0.0175 -0.005" quat="0 0.707107 0.707107 0">
        <joint name="right_hip_yaw" range="-0.5235988 0.4363323"/>
        <inertial mass="0.0230406" pos="-8.8e-11 0.00099414 0.0168917" fullinertia="4.1964e-06 3.41752e-06 2.3265e-06 0 0 -5.0881e-08"/>
        <geom class="visual" size="0.0115 0.0129 0.01025" pos="0 -0.0016 0.00725" material="dark"/>
        <geom class="visual" size="0.01 0.013 0.017" pos="0 0 0.02" material="servo"/>
        <geom class="visual" size="0.0115 0.0015 0.02" pos="0 0.011 0.017" material="dark"/>
        <body name="hip_l_2" pos="0 0.0165 0.0125" quat="0 0 0.707107 0.707107">
          <joint name="right_hip_roll" range="-0.3839724 0.3839724"/>
          <inertial mass="0.00618934" pos="0.014815 1.6212e-08 -0.00829992" fullinertia="8.60626e-07 1.15753e-06 6.51588e-07 1e-12 3.89882e-07 -1e-12"/>
          <geom class="shell" size="0.0125 0.0065 0.0033" pos="0.006 0 0.0028" material="bracket"/>
          <geom class="shell" size="0.0028 0.008 0.0125" pos="0.0193 0 -0.014" material="bracket"/>
          <body name="upper_leg_right" pos="0.025 0 -0.0185" quat="0.5 -0.5 0.5 -0.5">
            <joint name="right_hip_pitch" range="-1.5707963 1.5707963"/>
            <inertial mass="0.0482067" pos="-0.006766 0.0228838 0.0134531" fullinertia="1.68753e-05 1.03691e-05 1.98269e-05 4.41852e-06 -2.27982e-07 3.89298e-07"/>
            <geom class="visual" size="0.017 0.01 0.013" pos="-0.0145 0.03578 0.0125" material="servo"/>
            <geom class="visual" size="0.01285 0.0305 0.014" pos="0.00065 0.0183 0.014" material="shell"/>
            <geom class="visual" size="0.011 0.013 0.014" pos="-0.0232 0.0358 0.014" material="shell"/>
            <geom class="visual" size="0.01 0.017 0.013" pos="0 0.0075 0.0125" material="servo"/>
            <body name="leg_2" pos="-0.022 0.0357771 -0.004" quat="0 1 0 0">
              <joint name="right_knee" range="-1.5707963 1.5707963"/>
              <inertial mass="0.0215844" pos="-0.0318937 -1.52e-10 -0.00953505" fullinertia="2.15507e-06 5.25056e-06 4.33925e-06 1e-12 -7.65005e-07 0"/>
              <geom class="shin" size="0.027 0.0074 0.0022" pos="-0.01868 0 0.0019" material="bracket"/>
              <geom class="visual" size="0.017 0.01 0.013" pos="-0.0345 0 -0.0115" material="servo"/>
              <body name="ankle_right" pos="-0.042 0 -0.026" quat="0 -0.707107 -0.707107 0">
                <joint name="right_ankle" range="-1.5707963 1.5707963"/>
                <inertial mass="0.0300251" pos="0.00615539 -0.0137482 -0.0156566" fullinertia="5.91534e-06 1.11534e-05 7.74015e-06 2.04877e-07 -8.2467e-08 5.7017e-08"/>
                <site name="right_foot" pos="0 -0.0238146 -0.0140852" quat="0.707107 -0.707107 0 0"/>
                <geom class="rim" fromto="-0.012016 -0.015912 -0.026643 0.025984 -0.015912 -0.026643"/>
                <geom class="rim" fromto="-0.012016 -0.013819 -0.002734 0.025984 -0.013819 -0.002734"/>
                <geom name="right_sole" class="sole" pos="0.006984 -0.019846 -0.014253" quat="0.675578 -0.737289 0 0"/>
                <geom class="sole_side" pos="0.006984 -0.015861 -0.014602" quat="0.675578 -0.737289 0 0"/>
                <geom class="visual" size="0.022 0.0168 0.004" pos="0.007 -0.0199 -0.01471" quat="0.67559 -0.73728 0 0" material="yellow"/>
                <geom class="visual" size="0.026 0.002 0.0193" pos="0.0068 -0.01468 -0.015" quat="0.99905 -0.04362 0 0" material="yellow"/>
                <geom class="visual" size="0.01825 0.00765 0.01975" pos="0.00355 0.00157 -0.01455" material="orange"/>
                <geom class="visual" size="0.027 0.00335 0.02005" pos="0.007 -0.00943 -0.01455" material="orange"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
